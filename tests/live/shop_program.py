"""Cache-aside as a program. Its argument names a way to break the contract, or is `plain`."""

import os
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

MODE, REDIS = sys.argv[1], urlsplit(os.environ["REDIS_URL"])
opener = build_opener(ProxyHandler({}))


def redis(*words):
    """By hand, since importing a client takes longer than a run."""
    if MODE == "no-redis":
        return None
    with socket.create_connection((REDIS.hostname, REDIS.port)) as connection, connection.makefile("rb") as replies:
        for command in (("AUTH", REDIS.password), words):
            connection.sendall(f"*{len(command)}\r\n{''.join(map(bulk, command))}".encode())
            reply = replies.readline()
        return replies.readline().strip().decode() if reply[:1] == b"$" and reply[1:2] != b"-" else None


def bulk(word):
    return f"${len(word)}\r\n{word}\r\n"


def get(path):
    if cached := redis("GET", path):
        return 200, cached
    if MODE == "no-db":
        return 404, ""
    try:
        product = opener.open(os.environ["DB_URL"] + path).read().decode()
    except HTTPError as error:
        return 404 if error.code == 404 else 503, ""
    redis("SET", path, product, "PX", str(round(1000 * float(os.environ["CACHE_TTL"]))))
    return 200, product


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if MODE == "not-http":
            self.wfile.write(b"hello\r\n\r\n")
        elif MODE == "dies" and self.path == "/product/1":
            os._exit(4)
        else:
            self.answer(*{"html": (200, "<html>"), "teapot": (418, "tea")}.get(MODE) or get(self.path))

    def do_POST(self):
        self.answer(405 if MODE == "no-post" else 404, "")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


print("my last words", flush=True)
if MODE == "exits":
    sys.exit(3)
if MODE == "never-listens":
    time.sleep(600)
if MODE == "family":  # a child, and a daemon that leaves both the family and the process group
    subprocess.Popen(["sleep", "600"])
    subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
