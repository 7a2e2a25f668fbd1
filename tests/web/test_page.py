"""The live page of a real daemon, in a real browser."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from tests.support.brokers import Mosquitto
from tests.support.browsers import chromium
from tests.support.daemons import Daemon
from tests.support.engines import GAUSSIANS
from tests.support.pages import ANY_PORT, port_of

MARKUP = "<img src=x>&amp;"
MODEL = GAUSSIANS.replace('"s1"', '"<i>on"')
MANY = f"""
states = {[f"level {n}" for n in range(30)]}
transitions = {np.eye(30).tolist()}
emissions.x = {{ family = "poisson", rate = {list(range(1, 31))} }}
"""

expect.set_options(timeout=30_000)


def test_the_page_follows_a_daemon_from_its_first_reading_to_its_end(tmp_path):
    parts = {"service": f'{ANY_PORT}\nhttp_token = "sesame"', "decoder": "max_window = 2"}
    with (
        Mosquitto() as broker,
        Daemon(tmp_path, broker.url, model=MODEL, **parts) as daemon,
        chromium() as browser,
    ):
        page = browser.new_page(http_credentials={"username": "me", "password": "sesame"})
        address, complaints, asked = f"http://127.0.0.1:{port_of(daemon)}/", [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        expect(page.locator("#waiting")).to_contain_text("s/{stream}")
        expect(page.locator("#health")).to_contain_text("Decoding")

        sensor = broker.client()
        sensor.publish("s/plain", json.dumps([0, 0, None, 10, 10, 5, 5, 5, 5, 5]))
        expect(page.locator("#title")).to_contain_text("plain")
        expect(page.locator("#waiting")).to_be_hidden()
        for kind in ("final", "forced", "provisional"):
            expect(page.locator(f"#chart .{kind}[data-state]").first).to_be_visible()
        expect(page.locator("#matrix td")).to_have_text(["0.9", "0.1", "0.2", "0.8"])
        box = page.locator("#chart .ground").first.bounding_box()
        page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 5)
        expect(page.locator("#readout")).to_contain_text("step 2x missing")

        sensor.publish(f"s/{MARKUP}", "10")
        sensor.publish("s/plain", MARKUP)
        expect(page.locator("#errors")).to_contain_text(MARKUP)
        page.fill("#search", "IMG")
        expect(page.locator("#streams a")).to_have_count(1)
        page.locator("#streams a", has_text=MARKUP).click()
        expect(page.locator("#title")).to_have_text(f"{MARKUP}<i>on 100%")
        assert page.locator("main img, main i").count() == 0

        page.set_viewport_size({"width": 360, "height": 700})
        expect(page.locator("#chart svg")).to_have_attribute("width", "314")
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360
        page.emulate_media(color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")
        assert complaints == []
        assert all(url.startswith(address) and "sesame" not in url for url in asked)

        daemon.write(model=MANY, **parts)
        daemon.reload()
        sensor.publish(f"s/{MARKUP}", "3")
        expect(page.locator("#chart text", has_text="level 29")).to_be_visible()
        expect(page.locator("#matrix td").nth(31)).to_have_attribute(
            "title", "level 1 to level 1: 1"
        )
        assert page.locator("#matrix").bounding_box()["width"] < 360

        broker.stop()
        expect(page.locator("#problems")).to_contain_text("Broker")
        daemon.stop()
        expect(page.locator("#health")).to_contain_text("No answer")


def test_an_offline_stream_says_so_and_its_silence_is_left_blank(tmp_path):
    parts = {
        "service": ANY_PORT,
        "decoder": 'tick = "0.1s"',
        "input": 'hold = "forever"\navailability_topic = "up/{stream}"',
    }
    with (
        Mosquitto() as broker,
        Daemon(tmp_path, broker.url, model=MODEL, **parts) as daemon,
        chromium() as browser,
    ):
        page, plug, complaints = browser.new_page(), broker.client(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(f"http://127.0.0.1:{port_of(daemon)}/")
        plug.publish("s/plug", "10")
        expect(page.locator("#title")).to_have_text("plug<i>on 100%")

        plug.publish("up/plug", "offline")
        expect(page.locator("#title")).to_have_text("plugoffline")
        expect(page.locator("#details")).to_contain_text(re.compile(r"reading .* ago · was <i>on"))
        expect(page.locator("#streams a")).to_have_text(re.compile(r"offlinedwas <i>on, .* ago"))
        assert page.locator("main i").count() == 0

        plug.publish("up/plug", "online")
        plug.publish("s/plug", "0")
        expect(page.locator("#title")).to_have_text("plugs0 100%")
        plug.publish("up/plug", "offline")  # so that the chart stands still
        expect(page.locator("#title")).to_have_text("plugoffline")
        chart = page.evaluate("fetch('api/stream?decoder=d&name=plug').then((r) => r.json())")
        edges, at = chart["chart"]["edges"], chart["chart"]["probabilities"][0].index(None)
        share = (np.mean(edges[at : at + 2]) - edges[0]) / (edges[-1] - edges[0])
        box = page.evaluate("document.querySelector('.ground').getBoundingClientRect().toJSON()")
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 5)
        expect(page.locator("#readout")).to_contain_text("No steps from")
        assert complaints == []
