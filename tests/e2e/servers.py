"""Debian's real programs of each runtime, with small applications. The servers listen only on a
Unix socket in the given directory, whose path their functions return; prometheus on loopback."""

import contextlib
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

from harness import wait_for

RACK_APPLICATION = """
require "erb"
require "json"
require "rack"
class Page
  TEMPLATE = ERB.new("<% rows.each do |row| %><li><%= ERB::Util.h(row.to_json) %></li><% end %>")
  def render(rows) = TEMPLATE.result(binding)
  def call(env)
    count = Rack::Request.new(env).params["rows"].to_i
    rows = (1..count).map { |i| {id: i, name: "item #{i * 7919 % 1000}"} }
    [200, {"content-type" => "text/html"}, [render(rows.sort_by { |row| row[:name] })]]
  end
end
use Rack::ETag
run Page.new
"""

FLASK_APPLICATION = """
import flask
app = flask.Flask(__name__)
template = app.jinja_env.from_string("{% for row in rows %}<li>{{ row|tojson }}</li>{% endfor %}")
@app.route("/")
def page():
    count = flask.request.args.get("rows", type=int)
    rows = [{"id": i, "name": f"item {i * 7919 % 1000}"} for i in range(count)]
    return template.render(rows=sorted(rows, key=lambda row: row["name"]))
"""

PROMETHEUS_CONFIG = """
scrape_configs:
- job_name: itself
  scrape_interval: 100ms
  static_configs:
  - targets: ["{0}"]
"""

PROMETHEUS_QUERIES = [
    'sum by (handler) (rate(prometheus_http_request_duration_seconds_bucket[2s]))',
    'topk(20, max by (__name__) ({job="itself"}))',
    '{__name__=~"go_.*"}',
]

PHP_PAGE = """<?php
class Page {
    function render($count) {
        $rows = array_map(fn($i) => ["id" => $i, "name" => "item " . $i * 7919 % 1000],
                          range(1, $count));
        usort($rows, fn($a, $b) => strcmp($a["name"], $b["name"]));
        foreach ($rows as $row)
            echo "<li>", htmlspecialchars(json_encode($row)), "</li>";
    }
}
(new Page)->render((int)$_GET["rows"]);
"""

FPM_CONFIG = """
error_log = {0}/fpm.log
[www]
user = nobody
group = nogroup
listen = {0}/fpm
listen.mode = 0666
pm = static
pm.max_children = 2
"""

NGINX_CONFIG = """
daemon off;
pid {0}/nginx.pid;
events {{}}
http {{
    access_log off;
    server {{
        listen unix:{0}/http;
        location / {{
            include /etc/nginx/fastcgi_params;
            fastcgi_param SCRIPT_FILENAME {0}/index.php;
            fastcgi_pass unix:{0}/fpm;
        }}
    }}
}}
"""

POD_SECTION = """=head1 Section {0}

The B<function> C<f{0}()> takes I<two "quoted" arguments>, as L<perlfunc/open> and L<printf(3)> do.

=over 4

=item first

It is C<< $a <=> $b >>, in C++ and elsewhere -- see F</etc/hosts>.

=back

"""


def get(path):
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(str(path)):
            return b""
        connection.sendall(b"GET /?rows=1000 HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read()


def ready(path):
    wait_for(lambda: b"<li>" in get(path), "the server to answer")
    return path


def load(path, cgroup, cpu_seconds):
    goal = cgroup.cpu_seconds() + cpu_seconds
    while cgroup.cpu_seconds() < goal:
        assert b"<li>" in get(path)


def start_puma(cgroup, directory):
    (directory / "config.ru").write_text(RACK_APPLICATION)
    cgroup.start("/usr/bin/puma", "--environment", "production", "--bind",
                 f"unix://{directory}/http", directory / "config.ru")
    return ready(directory / "http")


def start_gunicorn(cgroup, directory):
    (directory / "page.py").write_text(FLASK_APPLICATION)
    cgroup.start("/usr/bin/gunicorn", "--workers", 2, "--bind", f"unix:{directory}/http",
                 "page:app", cwd=directory, stderr=subprocess.DEVNULL)
    return ready(directory / "http")


def query_prometheus(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for query in PROMETHEUS_QUERIES:
        fields = {"query": query, "start": time.time() - 5, "end": time.time(), "step": 0.05}
        url = f"http://{address}/api/v1/query_range?{urllib.parse.urlencode(fields)}"
        with direct.open(url) as reply:
            assert reply.read().startswith(b'{"status":"success"')


def start_prometheus(cgroup, directory):
    """It scrapes only itself. Returns its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (directory / "prometheus.yml").write_text(PROMETHEUS_CONFIG.format(address))
    cgroup.start("/usr/bin/prometheus", f"--config.file={directory}/prometheus.yml",
                 f"--storage.tsdb.path={directory}/data", f"--web.listen-address={address}",
                 stderr=subprocess.DEVNULL)

    def has_scraped():
        with contextlib.suppress(OSError):
            query_prometheus(address)
            return any(path.stat().st_size for path in directory.glob("data/wal/0*"))
    wait_for(has_scraped, "prometheus to scrape itself")
    return address


def php_fpm():
    return max(Path("/usr/sbin").glob("php-fpm*"))


def start_php_fpm(cgroup, directory):
    """Every user must be able to enter the directory."""
    (directory / "index.php").write_text('<?php require_once __DIR__ . "/page.php";')
    (directory / "page.php").write_text(PHP_PAGE)
    (directory / "fpm.conf").write_text(FPM_CONFIG.format(directory))
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(directory))
    cgroup.start(php_fpm(), "--nodaemonize", "--fpm-config", directory / "fpm.conf", "-d",
                 "opcache.file_update_protection=0")
    cgroup.start("/usr/sbin/nginx", "-e", directory / "nginx.log", "-c", directory / "nginx.conf")
    return ready(directory / "http")


def write_pod(directory, sections):
    path = directory / "large.pod"
    path.write_text("".join(map(POD_SECTION.format, range(sections))))
    return path
