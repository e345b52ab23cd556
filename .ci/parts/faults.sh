# The short fault run mounts a small disk in namespaces of its own.
apt_install util-linux mount
