"""A drain that only waits asks nothing of the table or the cluster, and still hears of a change."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from spotkeeper.drain.api import marks
from spotkeeper.names import PREFIX
from spotkeeper.nodes.termination import news
from spotkeeper.nodes.termination.controller import IDLE_SECONDS, TerminationController
from spotkeeper.nodes.termination.records import GLANCE_SECONDS, Records
from spotkeeper_sandbox.cluster.objects import deployment, pod, template
from spotkeeper_sandbox.waiting import until
from tests.drain.proxy import proxied
from tests.drain.site import ReplacementStatus, forced


def test_the_leader_rests_until_it_is_told_of_news_which_leaves_no_trace(site, cluster):
    api = site.api
    marks.mark(api, cluster.node(cluster.add_node("doomed")), forced(), time.time())
    with ThreadPoolExecutor(1) as thread, closing(news.News(api)) as listener:

        def is_resting():
            nonlocal resting
            resting = thread.submit(listener.wait, lambda: False)
            return wait([resting], 3 * news.TURN_SECONDS).not_done

        resting = None
        try:
            until(is_resting, "its watch to be up")
            news.tell_leader(api, time.time())
            resting.result(30)
        finally:
            listener.hurry()
    marks.undo(api, cluster.node("doomed"))
    assert not [key for key in cluster.node("doomed")["metadata"].get("annotations", {}) if PREFIX in key]


def test_turns_are_far_apart_until_the_deadline_is_near(world):
    old, *_ = world.add()
    world.drain(*world.cloud.interrupt([old]))
    until(lambda: world.said("drained"), "the drain")
    controller, api = TerminationController(world.context(600), "demo", None), world.cluster.member_api
    assert controller.turn(api) == IDLE_SECONDS
    world.wait(116)
    assert controller.turn(api) == news.TURN_SECONDS


def test_a_full_node_is_read_again_only_when_a_pod_leaves_it(site, cluster):
    site.deploy(deployment("web", 1, template("web", cpu="3")))
    cluster.apply(pod("filler", template("filler", cpu="3"), nodeName="spare"))
    site.mark(forced(replacement=ReplacementStatus.COMING))

    def reads():
        return sum("nodeName%3Dspare" in path for _, path in requests)

    with proxied(site.api) as (api, requests), site.controller(api):
        site.hears("waiting", "web", "room")
        until(lambda: reads() >= 2, "a read after the watch began")
        time.sleep(2)
        before = reads()
        time.sleep(2.5)
        assert reads() == before
        cluster.api.delete("/api/v1/namespaces/default/pods/filler")
        site.hears("released", "web")


def test_a_leader_at_rest_notices_what_only_compensate_has_heard(world):
    one, two, _ = world.add()
    world.interrupt(one)
    records = Records(world.context(600), "demo", None)
    records.read()
    world.wait(GLANCE_SECONDS)
    assert not records.have_changed()
    world.interrupt(two)
    world.wait(GLANCE_SECONDS)
    assert records.have_changed()
