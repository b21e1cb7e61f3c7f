"""`tinynet draw`: its server, and its page in headless Chromium."""

import base64
import http.client
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from writing import STROKES, page_of, small_reader

import tinynet as tn
from tinynet import layers, pictures
from tinynet.cli import draw_server, draw_views, main
from tinynet.cli.draw_views import Viewer
from tinynet.cli.sources import Facts
from tinynet.recipes import RECIPES

MARKUP = '<img src=x onerror="document.title=1">'
SEVEN = STROKES["7"]


def facts_for(shape, classes, form="plain"):
    return Facts(list(map(str, classes)), list(shape), 255, form, "")


@contextmanager
def serving(model, facts):
    with draw_server.Server(Viewer(model, facts), MARKUP, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def server():
    with serving(small_reader(), facts_for((28, 28), range(10), "digit")) as server:
        yield server


def ask(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as reply:
        return reply.status, json.loads(reply.read())


def file_of(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pixels_of(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


# ---- The server


def test_it_answers_as_predict_does(server, capsys, tmp_path):
    page_of(["701"]).save(photo := tmp_path / "page.png")
    small_reader().save(tmp_path / "m.keras")
    assert main(["predict", str(tmp_path / "m.keras"), str(photo), "--json"]) == 0
    (expected,) = json.loads(capsys.readouterr().out)
    for i, digit in enumerate(expected["digits"]):
        near = "{},{}".format(*np.reshape(digit["box"], (2, 2)).mean(0))
        status, view = ask(server.server_address[1], f"/answer?near={near}", photo.read_bytes())
        assert (status, view["text"], view["chosen"]) == (200, "701", i)
        assert view["digits"] == expected["digits"]
        np.testing.assert_array_equal(pixels_of(view["seen"]), pictures.find(photo).images[i])


@pytest.mark.parametrize("body", [None, b"x" * 300_000], ids=["GET", "POST"])
def test_only_its_own_page_is_answered(server, body):
    host, port = server.server_address
    assert host == "127.0.0.1"
    path, answered = ("/answer", 422) if body else ("/model", 200)
    for name in (f"127.0.0.1:{port}", f"localhost:{port}", "localhost:8000"):
        assert ask(port, path, body, Host=name, Origin=f"http://{name}")[0] == answered
    for name in ("other.example", f"localhost.other.example:{port}", "127.0.0.1@other.example", ""):
        assert ask(port, path, body, Host=name, Origin=f"http://{name}")[0] == 403
        assert ask(port, path, body, Host=name)[0] == 403
    for origin in ("http://other.example", "null", f"http://127.0.0.1:{port + 1}", ""):
        assert ask(port, path, body, Origin=origin)[0] == 403


def test_a_bad_request_is_told_why(server, capsys):
    port, blank = server.server_address[1], file_of(Image.new("L", (90, 90), 255))
    causes = [
        (413, "over 32 MB", ask(port, "/answer", b"", Content_Length="9" * 5000)),
        (413, "over 32 MB", ask(port, "/answer", bytes(draw_server.MOST_BYTES + 1))),
        (411, "Content-Length", ask(port, "/answer", b"", Content_Length="-1")),
        (404, "no such page", ask(port, "/../draw.py")),
        (422, "a.txt is not", ask(port, "/answer?name=a.txt", b"words")),
        (422, "no digit found", ask(port, "/answer", blank)),
    ]
    for expected, cause, (status, reply) in causes:
        assert status == expected
        assert cause in reply["error"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("units", "end"), [(2, "softmax"), (2, None), (1, "sigmoid"), (1, None)])
@pytest.mark.parametrize("sign", [1, -1])
def test_what_mattered_is_each_pixels_part_in_the_log_odds(units, end, sign):
    """In a linear model that is exact. This one is so sure that its probabilities have no slope."""
    model = tn.Sequential([tn.Input((64,)), layers.Dense(units, end, use_bias=False)])
    kernel, image = np.zeros((8, 8, units)), np.zeros((8, 8), np.uint8)
    kernel[2, 2, -1], kernel[5, 5, -1], kernel[2, 5, -1] = 400 * sign, -100 * sign, 900
    image[2, 2] = image[5, 5] = image[5, 2] = 255
    model.set_weights([kernel.reshape(64, units)])
    viewer = Viewer(model, facts_for((8, 8), "ab"))
    view = viewer.view(file_of(Image.fromarray(image)), "x", (0, 0), False)
    assert view["text"] == ("b" if sign > 0 else "a")
    levels = pixels_of(view["mattered"]).astype(int) - 127
    assert (levels[2, 2], levels[5, 5]) == (127, -round(127 * 0.25**0.75))
    assert levels[2, 5] == levels[5, 2] == 0  # a weight without ink, and ink without a weight


def test_what_mattered_is_upright_whatever_the_model_was_fed():
    model = tn.Sequential([tn.Input((9, 6)), layers.Flatten(), layers.Dense(1, use_bias=False)])
    kernel, image = np.zeros((9, 6)), np.zeros((6, 9), np.uint8)
    kernel[7, 1], kernel[2, 4], image[1, 7] = -1, 2, 255
    model.set_weights([kernel.reshape(-1, 1)])
    facts = replace(facts_for((6, 9), "ab"), is_transposed=True, offset=255, divisor=-255)
    view = Viewer(model, facts).view(file_of(Image.fromarray(image)), "x", (0, 0), False)
    levels = pixels_of(view["mattered"])
    assert (view["text"], levels[1, 7], levels[4, 2]) == ("b", 254, 127)


def test_each_layer_that_does_something_is_shown():
    inner = tn.Sequential([layers.Conv2D(40, 3, name="wide"), layers.Dropout(0.5)])
    stack = [inner, layers.MaxPooling2D(name="pool"), layers.Flatten(), layers.Dense(3, name="end")]
    model = tn.Sequential([tn.Input((10, 14, 3)), *stack])
    view = Viewer(model, facts_for((10, 14, 3), "abc")).view(
        file_of(page_of(["7"])), "", (0, 0), True
    )
    captions = [(x["name"], x["caption"].replace("\xd7", "x")) for x in view["layers"]]
    assert captions == [
        ("wide", "8x12x40, the first 32"),
        ("pool", "4x6x40, the first 32"),
        ("end", "3"),
    ]
    seen = pixels_of(view["seen"])
    channel = inner(seen[None] / 255).numpy()[0, ..., : draw_views.MOST_CHANNELS]
    tile = pixels_of(view["layers"][0]["picture"])[:8, :12]
    expected = np.sign(channel) * (abs(channel) / abs(channel).max()) ** 0.75
    np.testing.assert_allclose(tile, 127 + 127 * expected[..., 0], atol=0.51)
    assert pixels_of(view["mattered"]).shape == (10, 14)


# ---- The command


@pytest.mark.parametrize("damages_it", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_with_no_model_it_trains_one_once(damages_it, monkeypatch, capsys, tmp_path):
    quick = replace(RECIPES["mnist-mlp"], epochs=1, validation_split=0.98, batch_size=2000)
    quick = replace(quick, stack=lambda layers, n, *_: [layers.Dense(n, "softmax")])
    monkeypatch.setitem(RECIPES, "handwriting", quick)
    monkeypatch.setenv("TINYNET_DATA", str(tmp_path))
    opened = threading.Semaphore(0)
    monkeypatch.setattr("webbrowser.open", lambda url: opened.release())
    monkeypatch.setattr(draw_server.Server, "serve_forever", lambda _: None)
    for is_first in (True, False):
        assert main(["draw", "--backend", "numpy"]) == 0
        assert opened.acquire(timeout=20)
        out = capsys.readouterr().out
        assert ("Test accuracy" in out, "http://127.0.0.1:" in out) == (is_first, True)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["draw", "--port", str(port := taken.getsockname()[1])]) == 1
    assert f"Cannot listen on port {port}" in capsys.readouterr().err

    if damages_it:
        next(tmp_path.glob("*/model.keras")).write_text("damaged")
    assert main(["draw", "--backend", "numpy", "--no-browser"]) == 0
    assert ("Test accuracy" in capsys.readouterr().out) == damages_it
    assert not opened.acquire(blocking=False)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ctrl_c_ends_it_quietly(tmp_path):
    small_reader().save(tmp_path / "m.keras")
    # A suite that runs in the background would hand on that SIGINT is ignored.
    script = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script += "; runpy.run_module('tinynet', run_name='__main__')"
    command = [sys.executable, "-c", script, "draw", tmp_path / "m.keras", "--no-browser"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().split(":")[2].split("/")[0])
            with socket.create_connection(("127.0.0.1", port)):  # as a browser leaves one open
                assert ask(port, "/answer", file_of(page_of(["7"])))[1]["text"] == "7"
                process.send_signal(signal.SIGINT)
                assert process.wait(20) == 0
        finally:
            process.kill()


# ---- The page


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (program and (driver := shutil.which("chromedriver"))):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless no-first-run disable-gpu disable-quic disable-sync disable-component-update"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*flags.split(), "disable-background-networking", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Tab:
    def __init__(self, browser, server, width=1280):
        self.browser, self.run, self.send = browser, browser.execute_script, browser.execute_cdp_cmd
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", screen)
        browser.get(server.url)
        self.wait(lambda: self.text("#model"))

    def wait(self, condition):
        WebDriverWait(self.browser, 30, 0.02).until(lambda _: condition())

    def text(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)"
        return "|".join(self.run(script, selector))

    def shows(self, text, selector="#text"):
        self.wait(lambda: self.text(selector) == text)

    def click(self, selector):
        self.run("document.querySelector(arguments[0]).click()", selector)

    def draw(self, stroke, left=0.4, touch=False):
        pad = self.run("return document.querySelector('#pad').getBoundingClientRect()")
        places = [(left + x / 5, 0.25 + y / 2) for x, y in stroke]
        points = [
            {"x": pad["x"] + x * pad["width"], "y": pad["y"] + y * pad["height"]} for x, y in places
        ]
        for point, phase in zip([*points, points[-1]], [0, *[1] * (len(points) - 1), 2]):
            if touch:
                kind = ["touchStart", "touchMove", "touchEnd"][phase]
                event = {"type": kind, "touchPoints": [point] * (phase < 2)}
                self.send("Input.dispatchTouchEvent", event)
            else:
                kind = ["mousePressed", "mouseMoved", "mouseReleased"][phase]
                self.send(
                    "Input.dispatchMouseEvent",
                    {"type": kind, "button": "left", "buttons": 1, "clickCount": 1, **point},
                )

    def hand(self, how, file, name="photo.png"):
        """Drop or paste a file, or as many zeros as a number says."""
        script = """
            const [how, file, name] = arguments, data = new DataTransfer();
            const bytes = file.length ? Uint8Array.from(atob(file), (c) => c.charCodeAt(0)) : file;
            data.items.add(new File([new Uint8Array(bytes)], name));
            const Kind = how === "drop" ? DragEvent : ClipboardEvent;
            const options = {dataTransfer: data, clipboardData: data, bubbles: true};
            document.body.dispatchEvent(new Kind(how, options));"""
        self.run(script, how, file if type(file) is int else base64.b64encode(file).decode(), name)

    def fits(self):
        return self.run("const x = document.documentElement; return x.scrollWidth <= x.clientWidth")


def test_drawing_with_a_mouse(browser, server):
    tab = Tab(browser, server)
    tab.run("getSelection().selectAllChildren(document.body)")  # which a stroke must not drag
    tab.draw(SEVEN, left=0.25)
    tab.shows("7")
    tab.shows("7", ".best bdi")
    assert tab.text("#layers b").count("|") == len(small_reader().layers) - 2
    tab.draw(STROKES["1"], left=0.42)
    tab.shows("71")
    tab.shows("1", ".best bdi")  # the one that was drawn last
    box, pad = (browser.find_element("css selector", x).rect for x in (".chosen", "#pad"))
    assert (box["x"] + box["width"] / 2 - pad["x"]) / pad["width"] == pytest.approx(0.52, abs=0.01)
    assert (box["y"] - pad["y"]) / pad["height"] == pytest.approx(0.23, abs=0.02)
    tab.click("#digits button")
    tab.shows("7", ".best bdi")
    tab.click("#undo")
    tab.shows("7")
    tab.click("#clear")
    assert tab.text("#text, #layers b, #digits button") == ""
    tab.draw([(0, -0.48), (0, 1.6)], left=0.3)  # from edge to edge, like a ruled line
    tab.draw([(0, -0.48), (0, 1.6)], left=0.7)
    tab.shows("11")
    loaded = tab.run("return performance.getEntriesByType('resource').map(x => x.name)")
    assert {url.startswith(server.url) for url in loaded} == {True}


def test_drawing_with_a_finger_on_a_phone(browser, server):
    tab = Tab(browser, server, width=340)
    tab.draw(SEVEN, touch=True)
    tab.shows("7")
    assert tab.fits()
    assert tab.run("return scrollY") == 0


def test_photos_are_dropped_pasted_or_chosen(browser, server, tmp_path):
    tab = Tab(browser, server)
    tab.hand("drop", file_of(page_of(["70", "17"])))
    tab.shows("70\n17")
    assert tab.text("#boxes div") == "|" * 3
    box = tab.run("return document.querySelectorAll('#boxes div')[2]")
    webdriver.ActionChains(browser, duration=0).move_to_element(box).click().perform()
    tab.shows("1", ".best bdi")
    tab.hand("paste", file_of(page_of(["0"])))
    tab.shows("0")
    page_of(["10"]).save(tmp_path / "a.tiff")  # which no browser shows by itself
    browser.find_element("id", "file").send_keys(str(tmp_path / "a.tiff"))
    tab.shows("10")
    tab.wait(lambda: tab.run("return document.querySelector('#photo').naturalWidth"))
    tab.hand("drop", draw_server.MOST_BYTES + 1)
    tab.shows(draw_server.TOO_LARGE, "#message")
    tab.hand("drop", b"words", MARKUP)
    tab.wait(lambda: tab.text("#message").startswith(MARKUP))
    assert tab.text("#text") == ""


def test_a_late_answer_is_not_shown(browser, server):
    tab = Tab(browser, server)
    tab.run("""
        const text = document.querySelector("#text");
        window.texts = [];
        const observer = new MutationObserver(() => texts.push(text.textContent));
        observer.observe(text, {childList: true});""")
    with server.lock:  # holds every answer back
        tab.hand("drop", file_of(page_of(["7"])))
        tab.click("#clear")
        tab.hand("drop", file_of(page_of(["0"])))
    tab.shows("0")
    assert tab.run("return texts") == ["0"]


def test_class_names_stay_text(browser):
    names = [f"{MARKUP}{'W' * 60}{k}" for k in range(12)]
    model = tn.Sequential([tn.Input((8, 12, 3)), layers.Flatten(), layers.Dense(12)])
    model.set_weights([np.zeros((288, 12)), np.arange(12)])
    with serving(model, facts_for((8, 12, 3), names)) as server:
        tab = Tab(browser, server, width=340)
        tab.draw(SEVEN)
        tab.shows(names[-1])
        assert tab.text("#classes bdi") == "|".join(names[:1:-1])
        assert tab.text("#model").startswith(MARKUP)
        assert browser.title == "tinynet draw"
        assert tab.fits()
    tab.draw(SEVEN)
    tab.wait(lambda: "still running" in tab.text("#message"))
