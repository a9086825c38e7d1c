"""The token endpoint of Microsoft Entra ID, for one service principal: `PORT PEM SECRET SECONDS`."""

import base64
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

port, pem, secret, seconds = sys.argv[1:]


def token(scope: str) -> str:
    now = int(time.time())
    audience = scope.removesuffix("/.default")
    claims = {"aud": audience, "iss": "https://sts.windows.net/t/", "iat": now, "nbf": now, "exp": now + int(seconds) + 1}
    parts = [json.dumps({"alg": "RS256", "typ": "JWT"}), json.dumps(claims), "unsigned"]
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        is_known = (self.path, form["client_id"], form["client_secret"]) == ("/t/oauth2/v2.0/token", ["app"], [secret])
        life = {"expires_in": int(seconds), "ext_expires_in": int(seconds)}
        granted = {"token_type": "Bearer", "access_token": token(form["scope"][0]), **life}
        body = json.dumps(granted if is_known else {"error_description": "AADSTS7000215: Invalid client secret."})
        self.send_response(200 if is_known else 401)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(pem)
server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
