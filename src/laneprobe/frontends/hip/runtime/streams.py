"""What is HIP's own about streams and events."""

from laneprobe.frontends.native.stub.calls import api
from laneprobe.frontends.native.stub.status import Status
from laneprobe.frontends.native.stub.streams import Streams


class HipStreams(Streams):
    least_priority, greatest_priority, if_unknown = 1, -1, Status.ContextIsDestroyed
    isolates_captures = False

    @api("hipStreamCreate", "hipExtStreamCreateWithCUMask")
    def create(self, out: int) -> None:
        self.create_with_priority(out, 0, 0)

    @api("hipEventCreate")
    def create_event(self, out: int) -> None:
        self.create_event_with_flags(out, 0)
