"""An Iceberg REST catalog on loopback. PyIceberg's own code checks and applies each commit."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

from pyiceberg.table import CommitTableRequest, StaticTable
from pyiceberg.table.update import update_table_metadata

TOKEN, WAREHOUSE, PREFIX = "for-the-catalog", "main house", "house-1"


class Catalog:
    def __init__(self):
        self.namespaces, self.tables, self.commits, self.is_down = set(), {}, 0, False
        catalog = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                status, answer = catalog.answer(self.command, self.path, self.headers["Authorization"], body)
                encoded = json.dumps(answer if status < 300 else {"error": {"message": answer}}).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(encoded)))
                self.end_headers()
                self.wfile.write(encoded)

            do_GET = do_POST = do_DELETE = serve

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/api"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, method, target, authorization, body):
        path, query = urlsplit(target)[2:4]
        if self.is_down or authorization != f"Bearer {TOKEN}":
            return 503, "the catalog is resting"
        if path == "/api/v1/config":
            return 200, {
                "defaults": {},
                "overrides": {"prefix": PREFIX} if unquote(query) == f"warehouse={WAREHOUSE}" else {},
            }
        match (
            method,
            [unquote(part).replace("\x1f", ".") for part in path.removeprefix(f"/api/v1/{PREFIX}/").split("/")],
        ):
            case "POST", ["namespaces"]:
                name = ".".join(body["namespace"])
                exists = name in self.namespaces
                self.namespaces.add(name)
                return (409, "it exists") if exists else (200, body)
            case "POST", ["namespaces", namespace, "register"] if namespace in self.namespaces:
                self.tables[f"{namespace}.{body['name']}"] = StaticTable.from_metadata(
                    body["metadata-location"]
                ).metadata
                return 200, {}
            case _, ["namespaces", namespace, "tables", table] if f"{namespace}.{table}" in self.tables:
                return self.answer_for(f"{namespace}.{table}", method, query, body)
        return 404, "there is no such thing"

    def answer_for(self, name, method, query, body):
        if method == "DELETE":
            assert query == "purgeRequested=false"
            del self.tables[name]
            return 200, {}
        if method == "POST":
            request = CommitTableRequest.model_validate(body)
            for requirement in request.requirements:
                requirement.validate(self.tables[name])
            self.tables[name] = update_table_metadata(self.tables[name], request.updates)
            self.commits += 1
        return 200, {"metadata": json.loads(self.tables[name].model_dump_json())}

    def table(self, name):
        """To scan, as the catalog has it."""
        from pyiceberg.catalog.noop import NoopCatalog
        from pyiceberg.io import load_file_io

        return StaticTable((name,), self.tables[name], "", load_file_io(), NoopCatalog("mock"))

    def close(self):
        self.server.shutdown()
        self.server.server_close()
