"""The packaged timer pushes, under its hardened unit, with a systemd credential."""

STORE = """
import sys, time
sys.path.append(sys.argv[1])
from stand_in import Pyroscope
with Pyroscope() as store:
    open("/etc/perfd/push.conf", "a").write(f"PUSH_OPTIONS=--pyroscope {store.url} --tenant a\\n")
    while True:
        time.sleep(0.5)
        if store.total(service_name=sys.argv[2]):
            open("/run/pushed", "w").write(store.requests[-1].headers["Authorization"] or "none")
"""


def test_the_timer_pushes(request, image, afterwards):
    guest = request.getfixturevalue("packaged" if image.is_full else "service")
    assert guest.output("systemctl is-enabled perfd-push.timer", check=False) == "disabled"
    afterwards("systemctl disable --now perfd-push.timer; rm -rf /etc/credstore /run/pushed")
    guest.write("/run/store.py", STORE)
    guest.start("store", "python3 /run/store.py $PWD/tests/e2e load-python")
    guest.start_python()
    guest.wait_for("grep ^PUSH_OPTIONS /etc/perfd/push.conf")
    guest.run("perfctl report; systemctl start perfd-push")
    guest.wait_for("grep none /run/pushed")

    guest.run("install -D -m 600 /dev/stdin /etc/credstore/perfd-push.credentials",
              input=b"Bearer secret\n")
    guest.run("systemctl enable --now perfd-push.timer")
    guest.wait_for("grep 'Bearer secret' /run/pushed", timeout=240)
    assert "\nperfd_push_age_seconds " in guest.output("perfctl status --format prometheus")
    assert "secret" not in guest.journal("perfd-push")
