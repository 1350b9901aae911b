"""Finds the machine's Chromium, or installs one."""

import os
import shutil
import subprocess
import sys

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def chromium():
    """Its path, or None for Playwright's own."""
    if found := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None):
        return found
    if os.geteuid() == 0 and shutil.which("apt-get"):
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], env=env)
        subprocess.run(["apt-get", "install", "-qq", "--yes", "--no-install-recommends", "chromium"], env=env)
    if not (found := shutil.which("chromium")):
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    return found
