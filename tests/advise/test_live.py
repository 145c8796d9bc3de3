import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from spotkeeper.aws import prices
from spotkeeper.aws.session import Aws
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import read_settings
from spotkeeper_sandbox.cloud import AwsError, Cloud


@pytest.fixture(scope="module")
def account():
    with Cloud() as cloud:
        cloud.add_group("thin", types=["m5.large"], zones=1)
        yield cloud


@pytest.fixture
def cloud(account, monkeypatch):
    for name, value in account.env().items():
        monkeypatch.setenv(name, value)
    account.clear_calls()
    return account


def operations(cloud):
    return {call.operation for call in cloud.calls}


def test_an_account_gives_prices_discounts_and_a_placement_score(ask, cloud):
    advice = ask("--limit", 1000)
    costs = [offering["price_per_core_hour"] for offering in advice["offerings"]]
    assert len(costs) == advice["matched"] > 20 and costs == sorted(costs)
    assert all(0 < each["discount"] < 1 for each in advice["offerings"])
    assert 1 <= advice["mix"]["placement_score"] <= 10


def test_a_second_run_reads_the_cache_unless_told_to_refresh(ask, cloud, tmp_path):
    first = ask("--family", "m5")
    cloud.clear_calls()
    assert ask("--family", "m5")["mix"]["price_range"] == first["mix"]["price_range"]
    assert operations(cloud) == {"GetCallerIdentity"}
    ask("--family", "m5", "--refresh")
    assert "DescribeSpotPriceHistory" in operations(cloud)
    for path in filter(Path.is_file, (tmp_path / "cache/spotkeeper/advise").rglob("*")):
        path.write_text("[{")
    cloud.clear_calls()
    assert ask("--family", "m5")["matched"] == first["matched"]
    assert "DescribeSpotPriceHistory" in operations(cloud)


def test_a_cache_that_cannot_be_written_is_done_without(ask, cloud, save):
    save("cache", "a file where the folder should be")
    assert ask("--family", "m5")["matched"]


def test_the_functions_read_the_prices_that_advise_shows(ask, cloud):
    shown, aws = ask("--family", "m5.large")["offerings"][0], Aws()
    offering = ("m5.large", shown["zone"])
    assert prices.spot_prices(aws, ["m5.large"])[offering] == shown["price"]
    assert prices.vcpu_prices(aws, ["m5.large"])[offering] == shown["price"] / 2
    assert prices.on_demand_price(aws, "m99.large") is None
    assert prices.on_demand_price(aws, "m5.large") == shown["on_demand_price"]
    cloud.clear_calls()
    assert prices.on_demand_price(aws, "m5.large") and not operations(cloud)


def test_every_page_of_prices_is_read(ask, cloud):
    def paged(call):
        page = int(call.params.get("NextToken", 0))
        record = {"InstanceType": "m5.large", "SpotPrice": "0.04", "ProductDescription": "Linux/UNIX"}
        record |= {"AvailabilityZone": f"us-east-1{'abc'[page]}", "Timestamp": call.params["StartTime"]}
        # AWS may send an empty page with a token, and ends with an empty token.
        return {"SpotPriceHistory": [] if page == 1 else [record], "NextToken": ["1", "2", ""][page]}

    cloud.serve("ec2", "DescribeSpotPriceHistory", paged)
    try:
        advice = ask("--family", "m5.large")
    finally:
        cloud.serve("ec2", "DescribeSpotPriceHistory", lambda call: None)
    assert [each["zone"] for each in advice["offerings"]] == ["us-east-1a", "us-east-1c"]


def test_what_the_account_may_not_read_is_unknown(ask, cloud):
    def refuse(call):
        if call.operation in ("GetProducts", "GetSpotPlacementScores"):
            raise AwsError("AccessDeniedException", "not allowed")

    with cloud.intercept(before=refuse):
        advice = ask("--family", "m5")
    assert advice["offerings"][0]["discount"] is None and advice["mix"]["placement_score"] is None
    assert sum("not allowed" in note for note in advice["notes"]) == 2


def test_a_thin_group_is_told_what_to_add_and_takes_the_tags(ask, run, cloud):
    advice = ask("--group", "thin")
    rating = advice["group"]
    assert rating["mix"]["instance_types"] == ["m5.large"]
    assert "m5a.large" in rating["add_instance_types"] and len(rating["add_zones"]) == 2
    assert advice["mix"]["strength"] > rating["mix"]["strength"]
    assert "Add types: " in run("--group", "thin").stdout

    result = run("--group", "thin", "--output", "tags")
    assert "must list" in result.stderr
    cloud.client("autoscaling").create_or_update_tags(Tags=json.loads(result.stdout))
    settings, problems = read_settings(
        "thin", {tag["Key"]: tag["Value"] for tag in cloud.group("thin")["Tags"]}
    )
    assert not problems and set(settings.instance_types) == {"m5.large", *rating["add_instance_types"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group", "absent"], "no Auto Scaling group 'absent'"),
        (["--profile", "absent"], r"profile \(absent\)"),
    ],
)
def test_what_does_not_exist_is_named(ask, cloud, options, message):
    with pytest.raises(SpotkeeperError, match=message):
        ask(*options)


def test_interruption_rates_come_from_the_url_that_is_given(ask, history, save, tmp_path):
    rates = {
        "us-east-1": {"Linux": {"m5.large": {"s": 60, "r": 3}}, "Windows": {"m5.large": {"s": 1, "r": 0}}}
    }
    save("feed.json", {"instance_types": {"m5.large": {"cores": 2, "ram_gb": 8}}, "spot_advisor": rates})
    filed = history(("m5.large", "a", 0.04, 0))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = ("--prices", filed, "--interruptions")
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert ask(*options, f"{url}/feed.json")["offerings"][0]["interruption_band"] == "15-20%"
            with pytest.raises(SpotkeeperError, match="answered 404"):
                ask(*options, f"{url}/gone.json")
        finally:
            server.shutdown()
