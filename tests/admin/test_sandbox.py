"""What each unit can reach under a live systemd, while shares come, go and hang.

The units are as `install` wrote them, except that each sleeps in place of its command. The tests
look at the file system from inside its sandbox.
"""

import uuid

import pytest

from tests.support.machine import machine
from tests.support.shares import MachineShare

DAEMON = "funduswatch"
BACKUP, HEALTH, RETENTION, REVIEW, VERIFY = (
    f"funduswatch-{job}" for job in ("backup", "health", "retention", "review", "verify")
)
UNITS = [DAEMON, BACKUP, HEALTH, RETENTION, REVIEW, VERIFY]
WRITERS = {
    "incoming": [DAEMON],
    "processed": [DAEMON],
    "outbox": [DAEMON, RETENTION],
    "backup_folder": [BACKUP],
    "metrics_file": [HEALTH],
}
READERS = WRITERS | {"outbox": [DAEMON, HEALTH, RETENTION, REVIEW, VERIFY]}
SLEEP = """
[Unit]
StartLimitIntervalSec=0
[Service]
Type=exec
ExecStart=
ExecStart=sleep infinity
WatchdogSec=0
Restart=no
TimeoutStartSec=20
"""


@pytest.fixture
def host(tmp_path):
    with machine(tmp_path) as host:
        host.shell("useradd camera; useradd doctor; mkdir /home/camera /home/doctor")
        for unit in UNITS:
            drop_in = host.path(f"/etc/systemd/system/{unit}.service.d/sleep.conf")
            drop_in.parent.mkdir()
            drop_in.write_text(SLEEP)
        yield host


def install(host, **folders):
    """Install with these settings. `metrics_file` is given as its folder."""
    if "metrics_file" in folders:
        host.run("install", "--directory", "--mode=777", folders["metrics_file"])
        folders["metrics_file"] += "/funduswatch.prom"
    config = host.path("/etc/funduswatch/funduswatch.toml")
    config.parent.mkdir(exist_ok=True)
    config.write_text("".join(f'{key} = "{value}"\n' for key, value in folders.items()))
    host.install()


def start(host):
    """Start every unit afresh, and return a function that tries a command inside one."""
    host.run("systemctl", "restart", *UNITS)
    pids = {unit: host.show(unit, "MainPID") for unit in UNITS}

    def succeeds(unit, *command):
        enter = ["nsenter", "--mount", "--net", "--target", pids[unit]]
        become = ["setpriv", "--reuid=funduswatch", "--regid=eyeclinic", "--init-groups"]
        assert pids[unit] != "0", host.journal()
        return host.run(*enter, *become, *command, check=False).returncode == 0

    return succeeds


def assert_in_reach(host, succeeds, folders, servers):
    """Each unit reads what the server has now, and what it writes arrives there."""
    for key, folder in folders.items():
        name = uuid.uuid4().hex
        host.path(f"{servers[key]}/{name}").touch()
        for unit in READERS[key]:
            assert succeeds(unit, "cat", f"{folder}/{name}"), f"{unit} cannot read {key}"
        for unit in WRITERS[key]:
            assert succeeds(unit, "touch", f"{folder}/{name}-{unit}"), f"{unit} cannot write {key}"
            assert host.path(f"{servers[key]}/{name}-{unit}").exists()


def assert_confined(host, succeeds):
    """Whatever was opened for a share, the system is read-only and a stranger's home is hidden."""
    host.shell("mkdir -p -m 777 /etc/open /opt/open /var/open; touch /home/doctor/letter")
    for unit in UNITS:
        for folder in ("/etc/open", "/opt/open", "/var/open"):
            assert not succeeds(unit, "touch", f"{folder}/x"), f"{unit} can write {folder}"
        assert not succeeds(unit, "cat", "/home/doctor/letter"), unit
    for unit in (HEALTH, REVIEW):
        assert not succeeds(unit, "touch", "/var/lib/funduswatch/x"), unit


def remount(shares):
    for share in shares:
        share.unmount()
        share.mount()


@pytest.mark.parametrize(
    ("point", "below"),
    [
        ("/srv/{}/nas", "/eyes/Bilder für 100%"),
        ("/srv/{}/nas", ""),
        ("/{}", "/eyes"),
        ("/home/camera/{}", "/eyes"),
        ("/home/{}", "/eyes"),
        ("/tmp/{}", "/eyes"),
    ],
)
def test_every_unit_outlives_every_fault_of_every_folders_share(host, point, below):
    shares = {key: MachineShare(host, point.format(key)) for key in WRITERS}
    folders = {key: share.point + below for key, share in shares.items()}
    servers = {key: share.server + below for key, share in shares.items()}
    for key, share in shares.items():
        host.run("install", "--directory", "--mode=770", "--group=users", servers[key])
        share.mount()
    host.run("groupadd", "--non-unique", "--gid=100", "eyeclinic")
    install(host, **folders)

    succeeds = start(host)
    assert_in_reach(host, succeeds, folders, servers)
    assert_confined(host, succeeds)
    remount(shares.values())
    assert_in_reach(host, succeeds, folders, servers)

    for fault in (MachineShare.die, MachineShare.hang, MachineShare.unmount):
        for share in shares.values():
            fault(share)
        succeeds = start(host)
        for share in shares.values():
            if fault is not MachineShare.unmount:
                share.unmount()
            share.mount()
        assert_in_reach(host, succeeds, folders, servers)


@pytest.mark.parametrize(
    ("point", "file", "text"),
    [
        ("/mnt/nas", "/etc/fstab", ""),
        ("/srv/eye nas", "/etc/fstab", "//nas/eyes /srv/eye\\040nas cifs noauto 0 0\n"),
        (
            "/srv/nas",
            "/etc/systemd/system/srv-nas.mount",
            "[Mount]\nWhat=nas:/eyes\nWhere=/srv/nas\nType=nfs\n",
        ),
    ],
)
def test_a_share_that_was_not_mounted_during_the_install_may_be_dead(host, point, file, text):
    nas = MachineShare(host, point)
    host.path(file).write_text(text)
    install(host, outbox=f"{point}/results")
    host.run("install", "--directory", "--owner=funduswatch", f"{nas.server}/results")
    nas.mount()
    nas.die()
    succeeds = start(host)
    remount([nas])
    assert_in_reach(
        host, succeeds, {"outbox": f"{point}/results"}, {"outbox": f"{nas.server}/results"}
    )


@pytest.mark.parametrize("point", ["/home/camera/pc/share", "/home/share"])
def test_a_share_in_home_that_the_install_never_heard_of_is_seen(host, point):
    camera = MachineShare(host, point)
    install(host, incoming=f"{point}/export")
    host.path(f"{camera.server}/export").mkdir()
    succeeds = start(host)
    camera.mount()
    host.path(f"{camera.server}/export/late").touch()
    assert succeeds(DAEMON, "cat", f"{point}/export/late")
    succeeds = start(host)
    remount([camera])
    assert succeeds(DAEMON, "cat", f"{point}/export/late")
    assert_confined(host, succeeds)


def test_a_link_to_a_share_is_followed_out_of_a_home(host):
    nas = MachineShare(host, "/srv/disks/nas")
    nas.mount()
    host.run("ln", "-s", nas.point, "/home/camera/link")
    folders = {"outbox": "/home/camera/link/results"}
    install(host, **folders)
    nas.die()
    succeeds = start(host)
    remount([nas])
    assert_in_reach(host, succeeds, folders, {"outbox": f"{nas.server}/results"})


def test_a_removable_disk_can_be_changed_and_opens_nothing_beside_it(host):
    host.shell("mkdir -m 777 /srv/disk /srv/beside; mount -t tmpfs first /srv/disk")
    folders = {"outbox": "/srv/disk/results"}
    install(host, **folders)
    succeeds = start(host)
    host.shell("umount /srv/disk; mount -t tmpfs second /srv/disk; mkdir -m 777 /srv/disk/results")
    assert_in_reach(host, succeeds, folders, folders)
    assert not succeeds(DAEMON, "touch", "/srv/beside/x")


@pytest.mark.parametrize("is_outbox_a_share", [False, True])
def test_each_unit_writes_only_its_own_folders(host, is_outbox_a_share):
    folders = {key: f"/srv/site/{key}" for key in WRITERS if key != "processed"}
    if is_outbox_a_share:
        MachineShare(host, "/srv/site/nas").mount()
        folders["outbox"] = "/srv/site/nas/results"
    folders["state"] = "/srv/site/state"
    install(host, **folders)
    succeeds = start(host)
    writers = {
        key: {unit for unit in UNITS if succeeds(unit, "touch", f"{folder}/{unit}")}
        for key, folder in folders.items()
    }
    assert writers == {
        "incoming": set(),
        "outbox": {DAEMON, RETENTION},
        "state": {DAEMON, BACKUP, RETENTION, VERIFY},
        "backup_folder": {BACKUP},
        "metrics_file": {HEALTH},
    }
    assert_confined(host, succeeds)


def test_of_the_state_the_review_page_writes_only_its_folder_and_the_database(host):
    install(host)
    state = "/var/lib/funduswatch"
    database = [f"funduswatch.db{suffix}" for suffix in ("", "-shm", "-wal")]
    script = f"cd {state}; touch {' '.join(database)} serve.lock; mkdir originals models results"
    host.shell(script, user="funduswatch")
    succeeds = start(host)
    host.run("mkdir", f"{state}/backups", user="funduswatch")
    names = sorted(path.name for path in host.path(state).iterdir())
    writable = [name for name in names if succeeds(REVIEW, "touch", f"{state}/{name}")]
    assert writable == [*database, "review"]
    assert succeeds(DAEMON, "touch", "/var/cache/funduswatch/x")
    assert not succeeds(REVIEW, "touch", "/var/cache/funduswatch/x")


def test_only_the_review_page_and_a_clusters_daemon_share_the_machines_network(host):
    def networked():
        start(host)
        own = host.path("/proc/1/ns/net").readlink()
        return {
            unit
            for unit in UNITS
            if host.path(f"/proc/{host.show(unit, 'MainPID')}/ns/net").readlink() == own
        }

    install(host)
    assert networked() == {REVIEW}
    host.run("touch", "/home/camera/tls.pem")
    files = {f"cluster_{kind}_file": "/home/camera/tls.pem" for kind in ("ca", "cert", "key")}
    install(host, cluster_scheduler="tls://localhost:8786", **files)
    assert networked() == {DAEMON, REVIEW}
    assert start(host)(DAEMON, "cat", "/home/camera/tls.pem")
