# tests/notebook/test_lab.py drives JupyterLab in this browser.
apt_install chromium fonts-dejavu-core
