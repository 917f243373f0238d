"""Today's ClickHouse engine, from PyPI's chdb, behind as much of its HTTP interface as the ledger uses.

Usage: clickhouse_server.py FOLDER PORT
"""

import importlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

session = importlib.import_module("chdb.session").Session(sys.argv[1])
one_at_a_time = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200, b"Ok.\n")

    def do_POST(self) -> None:
        statement = self.rfile.read(int(self.headers["content-length"])).decode()
        try:
            with one_at_a_time:
                status, body = 200, session.query(statement, "TabSeparated").bytes()
        except Exception as error:
            status, body = 500, str(error).encode()
        self.answer(status, body)

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
