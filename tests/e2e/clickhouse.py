"""Debian's clickhouse-server on loopback: one node, or the shards of the cluster `perfd`."""

import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from harness import wait_for

PASSWORD = "correct horse"  # of the user `pusher`

CONFIG = """<yandex>
<logger><level>warning</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{directory}/</path><tmp_path>{directory}/tmp/</tmp_path><timezone>UTC</timezone>
<mark_cache_size>100000000</mark_cache_size><users_config>users.xml</users_config>
<remote_servers><perfd>{shards}</perfd></remote_servers>
</yandex>"""
SHARD = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
USER = ("<{0}><password>{1}</password><networks><ip>127.0.0.1</ip></networks>"
        "<profile>default</profile><quota>default</quota></{0}>")
USERS = f"""<yandex>
<profiles><default><background_pool_size>2</background_pool_size></default></profiles>
<users>{USER.format("default", "")}{USER.format("pusher", PASSWORD)}</users>
<quotas><default/></quotas>
</yandex>"""

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


class Node:
    def __init__(self, program, directory, http, tcp, cluster):
        directory.mkdir()
        (directory / "users.xml").write_text(USERS)
        (directory / "config.xml").write_text(CONFIG.format(
            http=http, tcp=tcp, directory=directory, shards="".join(map(SHARD.format, cluster))))
        self.url = f"http://127.0.0.1:{http}"
        self.log = directory / "log"
        with open(self.log, "w") as log:
            self.process = subprocess.Popen([program, f"--config-file={directory}/config.xml"],
                                            cwd=directory, stdout=log, stderr=log)

    def answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.sql("SELECT 1")
        except OSError:
            return False

    def sql(self, statement, database="default"):
        try:
            with DIRECT.open(f"{self.url}/?database={database}", statement.encode(), 300) as reply:
                return reply.read().decode(errors="replace").strip()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def script(self, path, database="default"):
        for statement in filter(str.strip, path.read_text().split(";\n")):
            self.sql(statement, database)


class CurrentNode(Node):
    """Today's engine, from the npm package `chdb` at this path."""

    def __init__(self, package, directory):
        port, = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        self.log = directory / "log"
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(
                ["node", Path(__file__).with_name("chdb_server.cjs"), package, str(port),
                 directory], stdout=log, stderr=log)

    def __enter__(self):
        wait_for(self.answers, "chdb to answer")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Cluster:
    """`with Cluster(program, 2) as nodes:`"""

    def __init__(self, program, size):
        self.directory = tempfile.TemporaryDirectory(prefix="perfd-test-")
        ports = free_ports(2 * size)
        self.nodes = [Node(program, Path(self.directory.name) / str(i), ports[size + i], ports[i],
                           ports[:size]) for i in range(size)]

    def __enter__(self):
        try:
            for node in self.nodes:
                wait_for(node.answers, "ClickHouse to answer")
        except BaseException:
            self.__exit__()
            raise
        return self.nodes

    def __exit__(self, *_):
        for node in self.nodes:
            node.process.kill()
            node.process.wait()
        self.directory.cleanup()
