"""Starts the machine's own Chromium or Firefox, headless, and keeps it from calling anyone."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

_PACKAGES = {"chromium": "chromium", "firefox": "firefox-esr"}
BROWSERS = list(_PACKAGES)
_QUIET_CHROMIUM = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
# Playwright's profile turns off most of the rest, such as updates, safe browsing and the check for a captive portal.
_QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.connectivity-service.enabled": False,
    # No name resolves, whatever else a new version would call. The tests' servers have numeric addresses.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


@contextmanager
def started(name):
    """Skips the test if there is no such browser, unless its variable names one."""
    variable = f"WORLDDB_TEST_{name.upper()}"
    named = os.environ.get(variable)
    program = shutil.which(named or name)
    if not named and not program:
        pytest.skip(f"This test needs {name}: apt-get install {_PACKAGES[name]}, or set {variable}.")
    assert program, f"{variable} names no program: {named}"
    with sync_playwright() as playwright:
        if name == "firefox":
            # This channel speaks WebDriver BiDi, so it needs no patched build.
            options = {"channel": "moz-firefox", "firefox_user_prefs": _QUIET_FIREFOX}
        else:
            options = {"args": _QUIET_CHROMIUM.split()}
        with closing(playwright[name].launch(executable_path=program, **options)) as browser:
            yield browser
