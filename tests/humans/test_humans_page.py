import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from jaxcomp.errors import UsageError

MEANS = [f"mean_{arm}" for arm in range(6)]


@pytest.fixture(scope="module")
def site(humans, tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    humans("task", "--out", out)
    return out / "index.html"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    context = browser.new_context()
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
    yield page
    context.close()
    assert not faults


def saved(page, action, path):
    with page.expect_download() as download:
        action()
    download.value.save_as(path)
    return pd.read_csv(path)


def stock(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])["stock"]


@pytest.mark.parametrize(("rule", "curriculum"), [("change-point", True), ("additive", False)])
def test_a_whole_game_with_reloads_is_read_by_analyse(tmp_path, humans, site, page, rule, curriculum):
    page.goto(f"{site.as_uri()}?rule={rule}&curriculum={str(curriculum).lower()}")
    assert page.locator("input, textarea, select").count() == 0
    assert ("first play a Blue Stripe" in page.inner_text("main")) == curriculum
    page.get_by_role("button", name="Start", exact=True).click()
    choices = np.random.default_rng(0).integers(6, size=(60 if curriculum else 20, 5))
    faces, shown = [], []
    for machine, arms in enumerate(choices):
        faces.append(page.eval_on_selector_all("#arms .face", "all => all.map(face => face.classList[1])"))
        for trial, arm in enumerate(arms):
            if machine == 0:
                page.locator(".arm").nth(arm).click()
            else:
                page.keyboard.press(str(arm + 1))
            if machine == 4 and trial in (1, 4):
                before = page.inner_text("body")
                page.reload()
                assert page.inner_text("body") == before
        page.keyboard.press("1")  # a sixth play does not count
        shown.append(float(page.inner_text(".win:not(:empty)")))
        if machine < len(choices) - 1:
            page.keyboard.press("Enter")
    frame = saved(page, lambda: page.click("#next"), tmp_path / "game.csv")
    page.reload()
    pd.testing.assert_frame_equal(saved(page, lambda: page.click("#save"), tmp_path / "again.csv"), frame)

    np.testing.assert_array_equal(frame.choice, choices.ravel())
    np.testing.assert_allclose(frame.reward[4::5], shown, atol=0.051)
    means = frame[MEANS].to_numpy()
    chosen = means[np.arange(len(frame)), frame.choice]
    assert 0.15 < np.sqrt(np.mean((frame.reward - chosen) ** 2)) < 0.45  # the noise's SD is 0.3
    machines, faces = means[::5], np.array(faces)
    if curriculum:  # the patterns say where each arm of the third machine comes from
        assert (faces[::3] == "blue").all() and (faces[1::3] == "green").all()
        np.testing.assert_array_equal(
            machines[2::3], np.where(faces[2::3] == "blue", machines[::3], machines[1::3])
        )
        assert list(faces[2::3, 0] == "blue") == list(frame.function[10::15].str.match("pos|neg"))
    else:
        assert (faces == "both").all()
    assert len(np.unique(machines, axis=0)) == len(machines)

    result = humans("analyse", f"--{rule}", tmp_path / "game.csv", "--keep-all", "--out", tmp_path / "out")
    assert "1 read, 1 analysed" in result.stderr and "Unfinished" not in result.stderr
    final = frame.subtask == frame.subtask.max()
    regret = pd.read_csv(tmp_path / "out" / "trials.csv").regret
    np.testing.assert_allclose(regret, (means.max(1) - chosen)[final], atol=1e-6)


def test_a_held_key_plays_once_and_a_second_tab_follows(tmp_path, site, page):
    page.goto(site.as_uri())
    page.click("#start")
    other = page.context.new_page()
    other.goto(site.as_uri())
    for _ in range(3):
        page.keyboard.down("2")
    other.get_by_text("4 of 5 plays left").wait_for()
    other.keyboard.press("5")
    page.get_by_text("3 of 5 plays left").wait_for()
    first = saved(page, lambda: page.click("#partial"), tmp_path / "part.csv")
    assert list(first.choice) == [1, 4]

    page.click("#help")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#reset")
    page.click("#start")
    page.keyboard.press("6")
    second = saved(page, lambda: page.click("#partial"), tmp_path / "new.csv")
    assert list(second.choice) == [5] and second.participant[0] != first.participant[0]


def test_a_bad_link_and_a_browser_without_storage_say_so(site, page):
    page.goto(f"{site.as_uri()}?rule=<b>sum</b>")
    assert "rule=<b>sum</b>. It must be additive or change-point" in page.inner_text("#notice")
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page.goto(site.as_uri())
    page.click("#start")
    page.keyboard.press("1")
    assert "not keeping your progress" in page.inner_text("#notice")
    assert page.inner_text("#plays") == "4 of 5 plays left"


def test_the_page_can_draw_from_the_pool(tmp_path, humans, pool, pool_zip):
    humans("task", "--out", tmp_path, "--functions", pool_zip)
    for rule, tasks in stock(tmp_path / "index.html").items():
        for task in tasks:
            assert np.abs(pool[rule, task["names"][2]] - task["means"]).max((1, 2)).min() < 1e-3


def test_someone_elses_page_is_not_overwritten(tmp_path, humans):
    (tmp_path / "index.html").write_text("our lab")
    with pytest.raises(UsageError, match="not a page of ours"):
        humans("task", "--out", tmp_path)
    assert (tmp_path / "index.html").read_text() == "our lab"
