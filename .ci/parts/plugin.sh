# The pytest plugin's tests, against the installed wheel and away from the checkout's source.
"$scratch/user/bin/pip" uninstall --quiet --yes hermes-kernel
"$scratch/user/bin/pip" install --quiet "${wheel}[pytest]" \
    hypothesis pandas pytest-cov pytest-timeout pytest-xdist
mkdir "$scratch/plugin"
cp -r tests pyproject.toml "$scratch/plugin"
(cd "$scratch/plugin" && "$scratch/user/bin/pytest" -q tests/frontends/plugin)
