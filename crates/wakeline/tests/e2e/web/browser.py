"""Uses the dashboard in Chromium. It prints what it waits for, and the test that runs it brings that about."""

import os
import shutil
import sys

from playwright.sync_api import Page, expect, sync_playwright


def first_look(page: Page) -> None:
    expect(page.locator("h1")).to_have_text("Nothing needs you: 1 database and 1 pipeline are working.")
    expect(page.locator(".replicas")).to_contain_text("primary")
    expect(page.locator("#pipelines")).to_contain_text("1 event delivered")
    for chart in ("Lag", "Throughput", "Log in use"):
        expect(page.get_by_role("img", name=f"{chart} over")).to_be_visible()


def open_the_checks_by_keyboard(page: Page) -> None:
    for stop in ("Databases", "Pipelines", "Gaps", "Journal", "app/", "checks"):
        page.keyboard.press("Tab")
        expect(page.locator(":focus")).to_contain_text(stop)
    page.keyboard.press("Enter")
    expect(page.get_by_text("<img src=x onerror=")).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)


def fits_a_phone_and_the_dark(page: Page) -> None:
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 19, 26)")


def updates_in_place(page: Page) -> None:
    print("waiting for a change")
    expect(page.locator("h1")).to_contain_text("is paused on purpose")
    expect(page.locator("#journal li").first).to_be_visible()
    expect(page.locator(".checks[open] > summary")).to_be_focused()
    assert "private" not in page.content()


def main(url: str) -> None:
    names = (os.environ.get("WAKELINE_BROWSER", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)))
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(http_credentials={"username": "any", "password": os.environ["WAKELINE_TOKEN"]})
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request.url))
        page.goto(url)
        for step in (first_look, open_the_checks_by_keyboard, fits_a_phone_and_the_dark, updates_in_place):
            step(page)
        assert not faults, faults

        print("waiting for silence")
        expect(page.locator("h1")).to_contain_text("not answering")


if __name__ == "__main__":
    main(sys.argv[1])
