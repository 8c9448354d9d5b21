"""One plain sentence for each kind of event. `who` is a lane's name, or that of one of its tasks."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile

from ..scenario import Scenario, faults
from .problems import plural
from .records import Command, Incident, Query, Race, Request
from .steps import Entry, lane_of

_READS = {"GET", "MGET", "GETEX", "HGET", "HMGET", "HGETALL", "EXISTS", "SISMEMBER"}
_WRITES = {"SET", "SET XX", "SETEX", "PSETEX", "MSET", "HSET", "SETBIT", "SADD", "BITFIELD", "BITOP"}
SCRIPTS = {"EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO"}

Changes = Mapping[str, tuple[Entry | None, Entry | None]]  # each key that a command changed, before and after


def kind_of(command: Command) -> str:
    if command.ran is None:
        return "never ran"
    if command.rejected:
        return "rejected"
    if command.name == "SET NX":
        return "lock taken" if command.found else "lock busy"
    if command.name == "SET NX GET":  # it replies with the value that was in the way
        return "lock busy" if command.found else "lock taken"
    if command.name == "SET XX" and not command.found:
        return "not written"
    if command.name in _READS:
        return "read: found" if command.found else "read: nothing"
    if command.name in ("GETBIT", "BITFIELD GET", "BITFIELD_RO"):
        return "read: bits"
    if command.name in _WRITES:
        return "write"
    return "delete or script" if command.name in {"DEL", "UNLINK", *SCRIPTS} else "other command"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{round(seconds, 2):,.12g} s"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def arrives(request: Request) -> str:
    return f"Request {request.number} comes to worker {request.worker} and asks for product {request.product}."


def ends(request: Request) -> tuple[str, str]:
    """The step's kind too."""
    who, took = f"Request {request.number}", duration(request.latency)
    match request.outcome:
        case "ok":
            answer = "None (no such product)" if request.version is None else f"version {request.version}"
            if request.stale:
                return "bad end", f"{who} returns {answer}, which is {duration(request.stale)} out of date."
            return "end", f"{who} returns {answer} {f'after {took}' if request.latency else 'at once'}."
        case "wrong":
            return "bad end", _sentence(f"{who} returns a wrong answer: {request.detail}")
        case "failed":
            return "bad end", _sentence(f"{who} fails with {request.detail}")
        case "refused":
            return "bad end", _sentence(f"{who} is refused with {request.detail}")
        case "timed out":
            return "bad end", f"{who} times out after {took}, and is cancelled where it stands."
        case "lost":
            return "bad end", f"{who} is lost with its worker."
    return "bad end", f"{who} is cancelled where it stands."


def sends(who: str, command: Command) -> str:
    return _sentence(f"{who} sends {command.name}, which does not get through to Redis in the usual time")


def runs(who: str, command: Command, keys: Sequence[str], changes: Changes | None = None, holder: str = "") -> str:
    """`changes` is None if the keys' values were not recorded. `holder` is the lane that set the first key."""
    key = keys[0] if keys else ""
    effect = ", and ".join(_effect(name, *changes[name], command) for name in list(changes)[:2]) if changes else ""
    match kind_of(command):
        case "rejected":
            told = f"sends {command.name}, which Redis rejects"
        case "read: found" | "read: nothing" if len(keys) > 1 or command.name in ("MGET", "HMGET"):
            told = f"looks for values with {command.name}, and finds {'at least one' if command.found else 'none'}"
        case "not written":
            told = f"tries to overwrite {key}, which is not there"
        case "read: found":
            told = f"reads {key} and finds it"
        case "read: nothing":
            told = f"reads {key} and finds nothing"
        case "read: bits":
            told = f"reads some bits of {key}"
        case "lock taken":
            told = f"takes {key}, which was free"
        case "lock busy":
            told = f"tries to take {key}, but {f'{holder} has it' if holder else 'it is taken'}"
        case _ if command.name in SCRIPTS:
            if not effect and keys and changes is not None:
                effect = "changes none of its keys" if keys[1:] else f"leaves {key} as it is"
            told = f"runs a script{f', which {effect}' * bool(effect)}"
        case _ if command.name == "EXEC":
            told = f"runs its transaction{f', which {effect}' * bool(effect)}"
            told = told if command.found or effect else "ends its transaction, which has no result"
        case _ if effect:
            told = effect
        case "write":
            told = f"writes to {key}{', which changes nothing' * (changes is not None)}"
        case "delete or script":
            told = f"deletes {key}{', which was not there' * (not command.found)}"
        case _ if command.name == "PUBLISH":
            told = f"publishes a message on {key}{', and nobody is listening' * (not command.found)}"
        case _:
            told = f"runs {command.name.removesuffix(f' {key}')} {key}".rstrip()  # the key may be a subcommand
    return _sentence(f"{who} {told}")


def _effect(key: str, before: Entry | None, after: Entry | None, command: Command) -> str:
    other = before.writer if before and before.writer != lane_of(command.request, command.worker) else ""
    if after is None:
        return f"deletes {key}{f', which {other} had set' * bool(other)}"
    lasting = "with no TTL" if after.expires == math.inf else f"for {duration(after.expires - (command.ran or 0))}"
    if before and before.value == after.value and not command.name.startswith(("SET", "PSET")):
        return f"removes the TTL of {key}" if before.expires < after.expires == math.inf else f"keeps {key} {lasting}"
    if before and before.expires == after.expires and command.name != "SET":
        return f"changes {key}"
    return f"stores {key} {lasting}{f', over what {other} had stored' * bool(other)}"


def is_queued(who: str, command: Command) -> str:
    return _sentence(f"{who} adds {command.name} to a transaction, which runs at EXEC")


def blocks(who: str, command: Command) -> str:
    return _sentence(f"{who} runs {command.name}, which waits until Redis has something to answer")


def hears(who: str, command: Command, now: float) -> str:
    late = duration(now - (command.ran or 0))
    return _sentence(f"only now does {who} get the reply to its {command.name}, which Redis gave {late} ago")


def gives_up(who: str, command: Command, now: float) -> str:
    return _sentence(f"{who} has no reply to its {command.name} after {duration(now - command.sent)}, and goes on")


def is_refused(who: str, command: Command) -> str:
    return _sentence(f"{who} gets a connection error for its {command.name}")


def waits(who: str, code: str) -> str:
    return _sentence(f"{who} stops to wait, at `{code}`")


def is_interrupted(who: str, code: str) -> str:
    return _sentence(f"{who} is interrupted just before `{code}`")


def goes_on(who: str, code: str) -> str:
    return _sentence(f"{who} gets its turn again, and runs `{code}`")


def races(seen: Mapping[str, Race | None], scenario: Scenario) -> list[str]:
    """For a failure's message: what happened at the lines that its scenario names as `switches`."""
    found = filter(None, (seen.get(line.strip()) for line in scenario.switches or ()))
    return [
        f"Race:     A thread of {race.lane} was interrupted "
        + (f"between these lines:\n  in {race.after}" if race.after else "at this line:")
        + f"\n  in {race.before}\nMeanwhile {race.rival} ran this one:\n  in {race.meanwhile}"
        for race in islice(found, 2)
    ]


def task_ends(who: str, cancelled: bool, error: str) -> str:
    return _sentence(f"{who} {'is cancelled' if cancelled else f'raises {error}' if error else 'is done'}")


def _topic(query: Query) -> str:
    return "the list of all ids" if query.product is None else f"product {query.product}"


def _version(version: int | None) -> str:
    return f"version {version}" if version else "no such product"


def queues(who: str, query: Query) -> str:
    return _sentence(f"{who} asks the database for {_topic(query)}, and has to queue for a connection")


def query_starts(who: str, query: Query, others: int) -> str:
    """`others` are the queries for the same product that are under way."""
    also = f", with {plural(others, 'query')} for it already under way" if others else ""
    return _sentence(f"{who} starts a query for {_topic(query)}{also}")


def query_ends(who: str, query: Query, versions: tuple[int | None, int | None] | None = None) -> str:
    """`versions` are the one that the query read and the one that the database has now, if those are known."""
    if query.started is None:
        return f"The query of {who} leaves the queue unanswered."
    if query.failed:
        return f"The query of {who} fails."
    if not versions or query.product is None:
        return f"The query of {who} ends."
    read, current = versions
    behind = f", although the database now has {_version(current)}" if read != current else ""
    return f"The query of {who} ends with {_version(read)}{behind}."


def fault_begins(incident: Incident, scenario: Scenario, incidents: Sequence[Incident]) -> str:
    return _sentence(fault_clause(incident, scenario, incidents))


def fault_clause(incident: Incident, scenario: Scenario, incidents: Sequence[Incident]) -> str:
    """What happens as a fault begins, for the middle of a sentence. `incidents` are all those of its run, in order."""
    worker = f"worker {incident.worker}"
    for_worker = "" if incident.worker is None else f" for {worker}"
    redis = f"Redis at {server}" if (server := getattr(incident.fault, "server", None)) else "Redis"
    match fault := incident.fault:
        case faults.Change():
            before = (other.fault for other in takewhile(lambda other: other is not incident, incidents))
            kept = [not c.delete for c in before if isinstance(c, faults.Change) and c.product == fault.product]
            existed = kept[-1] if kept else fault.product in scenario.ids
            verb = "is deleted from" if fault.delete else "changes in" if existed else "is created in"
            told = f"on_change is called on {worker}" if fault.notify else "the service is not told"
            said = f"product {fault.product} {verb} the database, and {told}"
        case faults.Cancel():
            said = f"the shopper behind request {incident.request} leaves"
        case faults.Kill():
            said = f"{worker} is killed, so none of its code runs again"
        case faults.Restart():
            said = f"{worker} is killed, and a new process will take its place"
        case faults.Pause():
            said = f"{worker} stands still, with all its requests"
        case faults.Flush():
            said = f"{redis} loses all its keys"
        case faults.RedisRefuses():
            said = f"{redis} begins to refuse connections{for_worker}"
        case faults.RedisHangs():
            said = f"{redis} stops answering{for_worker}"
        case faults.RedisErrors():
            said = f"{redis} begins to answer with {fault.error} errors"
        case faults.SlowLink():
            way = "round trips to" if fault.out and fault.back else "commands to" if fault.out else "replies from"
            said = f"{way} {redis} begin to take {duration(fault.out + fault.back)} longer{for_worker}"
        case faults.SlowDatabase():
            said = f"new queries begin to take {duration(fault.query_time)}"
        case faults.DatabaseFails():
            count = "query" if fault.queries == 1 else f"{fault.queries} queries"
            which = "" if fault.product is None else f" for product {fault.product}"
            said = f"the next {count}{which} will fail" if fault.queries else f"queries{which} begin to fail"
        case faults.CallersEdit():
            said = "callers begin to set the price to 0 in each dict that they are given"
        case _:
            said = f"a fault begins: {incident.label}"
    return said


def fault_ends(incident: Incident) -> str:
    """Empty if there is nothing to tell."""
    match incident.fault:
        case faults.DatabaseFails(queries=int()):
            return ""
        case faults.Pause():
            return f"Worker {incident.worker} wakes up, and goes on from where it stood."
        case faults.Restart():
            return f"Worker {incident.worker} is back."
    return f'The fault "{incident.label}" is over.'
