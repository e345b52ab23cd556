# The sandbox's suite once more, as an ordinary user. `make test` runs it as whoever runs CI.
apt_install bubblewrap curl git python3 python3-venv util-linux

sandbox_as_nobody() (
    # Not in $scratch, nor on the checkout's Python: both may be closed to other users.
    place=$(mktemp -d)
    trap 'as_root rm -rf "$place"' EXIT
    umask 022
    chmod 755 "$place"
    /usr/bin/python3 -m venv --without-pip "$place/venv"
    .venv/bin/uv pip install --quiet --no-cache --compile-bytecode --python "$place/venv" \
        "$wheel[pytest]" matplotlib mcp-server-git pandas pip pytest-timeout pytest-xdist \
        requests trustme
    cp -r tests pyproject.toml "$place"
    chmod -R a+rX "$place"
    mkdir -m 777 "$place/home"
    cd "$place"
    # Which repositories git's server may enter is decided alike for every user.
    depends_on_the_user='not test_git_server or commits_in_the_workspace or users_hook_runs'
    as_root setpriv --reuid nobody --regid nogroup --clear-groups \
        env -i HOME="$place/home" PATH=/usr/bin:/bin LANG=C.UTF-8 HERMES_TESTS_MAY_NOT_SKIP=1 \
        venv/bin/pytest -q -p no:cacheprovider --basetemp home/tests --numprocesses 2 \
        --dist worksteal -k "$depends_on_the_user" tests/sandbox
)
sandbox_as_nobody
