"""The rules that decide every verdict, in a lab, in a search and on the scoreboard. `rule.py` says what one is."""

from .absence import NotDenied, OnlyAbsence
from .answers import Answered, HotServed, Right, Served, Throughput
from .breakers import Closes, OneProbe, Opens, StaysClosed
from .changes import DropsCopies, OnChangeReturns, ServesChanges, ServesChangesInTime
from .commands import FewCommands, GoesQuiet, NoLock, StaysLocal
from .database import AtOnce, Filtered, Queries
from .expiry import Fresh, MaxAge, RefreshesAhead, Replaced, Spread
from .loads import Cached, CachedAgain, OneQuery, Refilled
from .memory import NoGrowth, RedisHolds, WorkerHolds
from .rule import Rule, Violation, first_violation
from .waiting import Independent, SharesQuery, TakesOver, Woken
from .warming import OpensWarm, StartsInTime, WarmsGently
