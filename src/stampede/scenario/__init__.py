"""What is to happen in a run: its traffic, its keys and its faults."""

from .faults import (
    Ask,
    CallersEdit,
    Cancel,
    Change,
    ChangeReturns,
    CommandRuns,
    DatabaseFails,
    DatabaseFault,
    Fault,
    Flush,
    Kill,
    Measure,
    Pause,
    QueryEnds,
    QueryStarts,
    RedisErrors,
    RedisFault,
    RedisHangs,
    RedisRefuses,
    Restart,
    SlowDatabase,
    SlowLink,
)
from .keys import Keys, Mix, Unknown, Weights, Zipf
from .phases import Burst, Phase, Poll, Silence, Traffic, Warm, total_requests, total_seconds
from .scenario import Scenario
