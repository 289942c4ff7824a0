# Builds the root of a throw-away machine, prints its process id as seen from outside, and becomes
# its systemd. machine.py runs this as the first process of new namespaces.
stage=$1 checkout=$2 libraries=$3 python=$4
[ $$ = 1 ]
read -r outer_pid _ < /proc/self/stat

mount -t tmpfs -o mode=755 machine "$stage"
cd "$stage"
mkdir changes work root
# These folders start empty, so that none of the real machine's units or data are in the way.
/usr/bin/$python - <<'END'
import os
for folder in """
    home media mnt opt srv var/backups var/log etc/systemd/system usr/lib/systemd/system-generators
""".split():
    os.makedirs(f"changes/{folder}")
    os.setxattr(f"changes/{folder}", "trusted.overlay.opaque", b"y")
END
mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work machine root
cd root

# The kernel's settings are the real machine's, so they are read-only.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
for folder in dev run; do mount -t tmpfs -o mode=755 $folder $folder; done
mount -t tmpfs tmp tmp
for device in null zero full random urandom tty fuse; do
    [ ! -e /dev/$device ] || cp -a /dev/$device dev
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

rm -rf usr/lib/systemd/system/*.wants etc/fstab etc/machine-id
rm -rf etc/funduswatch var/lib/funduswatch var/cache/funduswatch
touch etc/fstab
tr -d - < /proc/sys/kernel/random/uuid > etc/machine-id
ln -s /dev/null etc/systemd/system/systemd-journald-audit.socket
printf '[Unit]\nWants=%s\nAfter=%s\n' \
    'basic.target systemd-journald.service' 'basic.target systemd-journald.service' \
    > etc/systemd/system/tests.target

venv=opt/funduswatch
mkdir -p $venv/libraries $venv/source
/usr/bin/$python -m venv --without-pip $venv
for part in service config migrations systemd; do cp -a "$checkout/$part" $venv/source; done
printf '/opt/funduswatch/%s\n' source/service libraries > $venv/lib/$python/site-packages/paths.pth
printf '#!/opt/funduswatch/bin/python\nimport funduswatch.cli.main as cli\n' > $venv/bin/funduswatch
printf 'if __name__ == "__main__":\n    cli.app()\n' >> $venv/bin/funduswatch
chmod -R a+rX $venv
chmod +x $venv/bin/funduswatch
mount --bind -o ro $venv $venv
mount --bind -o ro "$libraries" $venv/libraries

mkdir .old
pivot_root . .old
cd /
umount --lazy /.old
mount --make-rshared /

echo "$outer_pid"
exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-sys_boot \
    env container=other /lib/systemd/systemd --unit=tests.target > /dev/null 2>&1
