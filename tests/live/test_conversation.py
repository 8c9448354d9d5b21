"""Replies are paired with their commands, however the bytes are split."""

import pytest

from stampede.live.redis.conversation import Conversation
from stampede.run.resp import name_and_key
from stampede.trace.replies import read_reply

FOUND, NOTHING, REJECTED = (True, False), (False, False), (False, True)


def confirmation(kind, count, opening=b"*"):
    return opening + b"3\r\n$%d\r\n%b\r\n$1\r\nc\r\n:%d\r\n" % (len(kind), kind, count)


MESSAGE = b"3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$0\r\n\r\n"
CASES = {
    "RESP2": (
        {"GET": NOTHING, "GETEX": FOUND, "MGET": NOTHING, "BLPOP": NOTHING, "DEL": NOTHING, "INCR": REJECTED},
        b"$-1\r\n$4\r\n\r\n\r\n\r\n*1\r\n$-1\r\n*-1\r\n:0\r\n-ERR no\r\n",
    ),
    "RESP3": (
        {"GET": NOTHING, "HGETALL": FOUND, "SMEMBERS": NOTHING, "ZSCORE": FOUND, "EVAL": NOTHING, "INFO": FOUND},
        b"_\r\n%1\r\n+a\r\n:1\r\n~0\r\n>" + MESSAGE + b",1.5\r\n#f\r\n=5\r\ntxt:a\r\n",
    ),
    "a transaction": (
        {"MULTI": FOUND, "GET": NOTHING, "INCR": REJECTED, "EXEC": FOUND},
        b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n$-1\r\n-ERR no\r\n",
    ),
    "a transaction that does not run": (
        {"MULTI": FOUND, "SET": REJECTED, "EXEC": NOTHING},
        b"+OK\r\n+QUEUED\r\n*-1\r\n",
    ),
    "two channels, and then a list that looks like a message": (
        {"SUBSCRIBE": FOUND, "PING": REJECTED, "UNSUBSCRIBE": FOUND, "LRANGE": FOUND, "GET": NOTHING},
        confirmation(b"subscribe", 1)
        + confirmation(b"subscribe", 2)
        + (b"*" + MESSAGE + b"-ERR no\r\n")
        + confirmation(b"unsubscribe", 1)
        + confirmation(b"unsubscribe", 0)
        + (b"*" + MESSAGE + b"$-1\r\n"),
    ),
    "a subscription in RESP3": (
        {"SUBSCRIBE": FOUND, "LRANGE": FOUND, "GET": NOTHING},
        confirmation(b"subscribe", 1, b">") + b">" + MESSAGE + b"*" + MESSAGE + b"_\r\n",
    ),
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("case", CASES)
def test_each_command_gets_its_reply_and_no_byte_is_lost(case, size):
    expected, data = CASES[case]
    conversation, results = Conversation(), {}
    for name in expected:
        conversation.expect(name, lambda reply, name=name: results.update({name: read_reply(reply)}), note=name)
    passed = [pair for at in range(0, len(data), size) for pair in conversation.receive(data[at : at + size])]
    assert results == expected
    assert b"".join(reply for reply, _ in passed) == data
    assert [note for _, note in passed if note] == list(expected)


@pytest.mark.parametrize(
    ("sent", "recorded"),
    [(b"get a", ("GET", "a")), (b"GET \xff", ("GET", b"\xff")), (b"script flush", ("SCRIPT FLUSH", None))],
)
def test_a_command_is_named_as_the_code_would_name_it(sent, recorded):
    assert name_and_key(sent.split()) == recorded
