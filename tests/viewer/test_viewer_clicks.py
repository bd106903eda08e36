"""`stainplex view` as a pathologist meets it: in a browser."""

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from stainplex.plots.style import palette
from tests.browsers import wait_for
from tests.slide_pages import address, click, colours, find, on_screen, place, saved_place, screen
from tests.viewer.known import EOSIN, NUCLEUS, NUCLEUS_UM, ODD_MARKER, ODD_NAME

BLACK, HALF_GREEN, GREEN = (0, 0, 0), (0, 127, 0), (0, 255, 0)
X, Y = NUCLEUS_UM
SET = """arguments[0].value = arguments[1];
    arguments[0].dispatchEvent(new Event("input", {bubbles: true}))"""


def control(page, name):
    return page.execute_script("return document.getElementsByName(arguments[0])[0]", name)


def card(page, kind):
    return wait_for(page, lambda: page.find_elements("id", f"{kind}-cell"))[0].text


def test_it_zooms_from_the_slide_to_one_outlined_nucleus_and_says_why(server, browser):
    browser.get(server.url)
    assert colours(browser, (100, 100), (700, 100), (700, 400)) == [EOSIN, HALF_GREEN, BLACK]
    assert "CD8 regional" in find(browser, "#virtual .label").text
    browser.get("about:blank")
    browser.get(f"{server.url}#at={X},{Y},0.1&handle=100")
    shot = screen(browser)
    inside_and_out = colours(browser, (X, Y), (X - 3, Y), (X - 5, Y), shot=shot)
    assert inside_and_out == [NUCLEUS, NUCLEUS, EOSIN]
    ((x, y),) = on_screen(browser, [(X - 4, Y)])
    assert np.abs(shot[y, x - 3 : x + 4].astype(int) - palette(1)[0]).max(axis=1).min() < 40
    click(browser, (X - 2, Y))
    lines = card(browser, "virtual").splitlines()
    assert {"CD8 T cell 70 %", "other 25 %", "CD8 regional 42.5"} <= set(lines)
    assert "A measured cell of this type has CD8 above 20.0." in lines
    elsewhere = "return performance.getEntriesByType('resource').map(entry => entry.name)"
    assert all(url.startswith(server.url) for url in browser.execute_script(elsewhere))


def test_markers_place_and_cell_survive_a_reload_and_a_resize_and_the_first_two_next(
    server, browser
):
    browser.get(f"{server.url}#handle=0&type.CD8+T+cell=0")
    control(browser, f"marker.{ODD_MARKER}").click()
    browser.execute_script(SET, control(browser, f"colour.{ODD_MARKER}"), "#ff0000")
    browser.execute_script(SET, control(browser, "high.CD8"), 50)
    ActionChains(browser).send_keys("+", Keys.DOWN, "c").perform()
    corners, expected = ((480, 220), (550, 220), (550, 330)), [GREEN, (255, 255, 0), (255, 0, 0)]
    assert colours(browser, *corners) == expected
    before = pytest.approx(place(browser), rel=1e-4)
    wait_for(browser, lambda: saved_place(browser) == before)
    browser.refresh()
    browser.set_window_size(1201, 777)
    assert (colours(browser, *corners), place(browser)) == (expected, before)
    assert "redicted" in card(browser, "virtual")
    find(browser, "#next").click()
    wait_for(browser, lambda: browser.title == ODD_NAME)
    assert find(browser, "h1").text == ODD_NAME
    assert (colours(browser, *corners), place(browser)) == (expected, before)
    assert "cell" not in address(browser)


def test_a_pairs_three_images_and_both_cells_lie_together(server, browser):
    browser.get(f"{server.url}?sample=pair#at={X},{Y + 20},0.3")
    shot, points = screen(browser), (NUCLEUS_UM, (X, Y + 70))
    assert colours(browser, *points, pane="#he", shot=shot) == [NUCLEUS, EOSIN]
    for pane in ("#virtual", "#measured"):
        assert colours(browser, *points, pane=pane, shot=shot) == [HALF_GREEN, BLACK]
    click(browser, NUCLEUS_UM, "#measured")
    assert "It has CD8 above 20.0." in card(browser, "measured")
    assert "CD8 T cell 70 %" in card(browser, "virtual")
    control(browser, "image.virtual").click()
    assert find(browser, "#swipe").is_displayed()
    assert colours(browser, (X - 56, Y - 24), (X + 56, Y - 24)) == [EOSIN, HALF_GREEN]


def test_compartments_mismatch_unfamiliar_tissue_and_dots_are_layers(server, browser):
    browser.get(f"{server.url}?sample=pair#image.measured=0&image.virtual=0")
    points = (200, 256), (900, 400), NUCLEUS_UM, (50, 460)
    tinted = [
        (np.multiply(EOSIN, 1 - share) + np.multiply(colour, share)).tolist()
        for colour, share in (((255, 32, 32), 0.18), ((213, 94, 0), 0.2), ((153,) * 3, 0.5))
    ]
    assert colours(browser, *points) == [EOSIN, tinted[1], NUCLEUS, tinted[2]]
    for name in ("tumour", "unfamiliar", "dots"):
        control(browser, name).click()
    assert colours(browser, *points[:3]) == [tinted[0], EOSIN, palette(1)[0].tolist()]


def test_a_small_map_leads_from_a_close_view_to_another_place(server, browser):
    browser.get(f"{server.url}#at=20,20,0.1")
    picture = find(browser, "#map img")
    wait_for(browser, lambda: picture.get_property("naturalWidth"))
    ActionChains(browser).click(picture).perform()
    *_, width, height = map(float, find(browser, "#frame").get_attribute("data-box").split(","))
    assert place(browser) == pytest.approx([width / 2, height / 2, 0.1], rel=0.04)
    find(browser, "#fit").click()
    assert not picture.is_displayed()
