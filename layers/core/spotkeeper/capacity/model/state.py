"""What spotkeeper remembers of a pool. An intent is written here before the act that it describes."""

from dataclasses import field, replace
from typing import Annotated

from pydantic import Field

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.overrides import DesiredOverride, MaxSizeOverride, Protection
from spotkeeper.settings import DEFAULTS, Settings
from spotkeeper.values import Json, Market, Value


class Backoff(Value):
    count: int
    until: float


class LaunchRequest(Value):
    """A fleet request whose answer is not recorded yet. Sent again, its token buys nothing twice."""

    token: str
    market: Market
    replaces: tuple[str, ...]  # one for each instance asked for; "" fills a shortfall
    request: Json
    zones: dict[str, str]  # by subnet
    at: float


class Replacement(Value):
    """An instance that we bought, from the fleet's answer until its node is Ready inside the group."""

    id: str
    market: Market
    instance_type: str
    zone: str
    replaces: str
    bought_at: float
    attached_at: float | None = None
    ready: bool = False


class Move(Value):
    """A voluntary removal. With a market, a replacement comes first."""

    cause: Cause
    started_at: float
    market: Market | None = None
    zone: str = ""


class Blocked(Value):
    """A node that a move would take, were it not for these reasons."""

    cause: Cause
    market: Market | None
    instance_type: str
    zone: str
    at: float  # when its pods were last examined
    reasons: tuple[str, ...] = ()
    more: int = 0  # reasons that there was no room for
    refused: bool = False  # the reason is its last drain's, and only another drain can tell if it stands
    refusals: int = 0


class FallbackRequest(Value):
    """The nodes that a pool wants of its twin or fallback group."""

    group: str
    nodes: int = 0
    at: float = 0  # when it last asked for another number
    granted: int = 0
    least: int = 0  # the group's minimum
    most: int = 0  # its maximum, or 0 while it is unfit
    twin: bool = False
    carried: int = 0  # those of them that its own group's desired capacity does not count
    size: int | None = None  # that desired capacity, as last seen or set. None from the first release
    raised_at: float | None = None  # we set it, and no read has shown that yet
    # Written by the first release only.
    floor: int = 0
    growing_to: int | None = None
    returning: str = ""


class FallbackGrant(Value):
    nodes: int = 0
    wanted: int = 0  # the claim, corrected by what others have done to the group since
    claimed_at: float | None = None
    twin: bool = False

    @property
    def unmet(self) -> int:
        return max(0, self.wanted - self.nodes)

    @property
    def unwanted(self) -> int:
        return max(0, self.nodes - self.wanted)


class FallbackGrants(Value):
    """What a fallback group has added for other pools."""

    size: int  # its desired capacity, as last seen or set
    raised_from: int | None = None  # we set it, and no read has shown that yet
    loans: dict[str, FallbackGrant] = field(default_factory=dict)  # by pool
    own: tuple[str, ...] = ()  # its members from before, which are the last to go

    @property
    def lent(self) -> int:
        return sum(loan.nodes for loan in self.loans.values())

    @property
    def unwanted(self) -> int:
        return sum(loan.unwanted for loan in self.loans.values())


class Failure(Value):
    since: float
    tried_at: float
    reason: str
    instance_ids: tuple[str, ...] = ()
    covered: bool = False  # the fallback group stands in for what is missing


class PoolState(Value):
    """Written only under the pool's lease."""

    launch_requests: Annotated[tuple[LaunchRequest, ...], Field(alias="purchases")] = ()
    replacements: Annotated[dict[str, Replacement], Field(alias="spares")] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)  # a leaving instance -> its attached replacement
    removed: dict[str, float] = field(default_factory=dict)  # by us, and when: reads may still list them
    moves: dict[str, Move] = field(default_factory=dict)
    desired_override: Annotated[DesiredOverride | None, Field(alias="loan")] = None
    max_size_override: Annotated[MaxSizeOverride | None, Field(alias="ceiling")] = None
    protection: Protection | None = None
    suspended: Annotated[tuple[str, ...], Field(alias="paused")] = ()  # scaling processes, by us
    resumed: dict[str, float] = field(default_factory=dict)
    tolerated_spread: int = 1  # how uneven the zones may be when AZRebalance is resumed
    fallback_nodes: Annotated[FallbackRequest | None, Field(alias="lending")] = None
    lending: Annotated[FallbackGrants | None, Field(alias="loans")] = None
    failure: Failure | None = None
    denied: Failure | None = None  # our own launches do not work here
    backoffs: Annotated[dict[str, Backoff], Field(alias="strikes")] = field(default_factory=dict)
    warned: Annotated[tuple[str, ...], Field(alias="struck")] = ()  # departures that have had their backoff
    blocked: dict[str, Blocked] = field(default_factory=dict)
    held_back: str = ""  # why the last voluntary move got no replacement
    wrote_at: float = 0  # our last change to the group's members or size
    whole_at: float = 0  # the last of those that left it lacking nothing
    uninstalling_until: Annotated[float, Field(alias="closing_until")] = 0  # start nothing before then
    no_headroom_until: float = 0  # it is about to be let go, and shrinks to its `size` first

    @property
    def unconfirmed_removals(self) -> int:
        """Those of our last swap, until a read has shown what they did to desired capacity."""
        if (size := self.desired_override) is None:
            return 0
        return sum(at == size.at and id not in size.undecremented for id, at in self.removed.items())

    @property
    def awaits_room(self) -> bool:
        claim = self.fallback_nodes
        return bool(self.moves or (claim and max(claim.nodes, claim.granted) > claim.carried))

    def refusals(self, instance_id: str) -> int:
        return self.blocked[instance_id].refusals if instance_id in self.blocked else 0

    def closed_if_restored(self) -> "PoolState":
        size = self.desired_override
        stands = size and (size.added or size.in_doubt or size.lowered or self.unconfirmed_removals)
        return self if stands else replace(self, desired_override=None)


class PoolCache(Value):
    """What reconcile last saw of a pool, so that a notice can be placed without EC2 or the cluster."""

    cluster: str = ""
    markets: dict[str, Market] = field(default_factory=dict)
    noticed_at: float = 0  # its latest reclaim's notice, and until when a launch is taken to answer that
    answer_by: float = 0
    pinned: tuple[str, ...] = ()  # instances whose pods have zonal volumes
    spec: Annotated[Json | None, Field(alias="declared")] = None  # the SpotPool's
    settings: Settings = field(default_factory=lambda: DEFAULTS)


class ClusterSettings(Value):
    all_nodes: bool = False  # the guard and the notices cover its nodes of no pool too
