// The console's main paths, in a real browser. `make test-console` runs them.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Folder, jq, launch, pipeline } from "./folder.js";

const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

/** `steps` prepares the folder, and gives what to do on its page. */
function visit(title, steps, options) {
  test(title, async (context) => {
    const folder = new Folder();
    context.after(() => folder.remove());
    const act = steps(folder);
    const page = await folder.open(browser, options);
    const click = (name) => page.getByRole("button", { name }).last().click();
    const see = (text) => page.getByText(text).first().waitFor();
    await act({ page, click, see });
    assert.deepEqual(page.problems, []);
    await page.close();
  });
}

visit("an empty folder says what to do, and without the token nothing shows", (folder) => {
  return async ({ page, see }) => {
    await see("No pipelines yet");
    assert.ok(!page.url().includes("token"));
    folder.write("orders.toml", pipeline({ name: "orders" }));
    await page.getByRole("link", { name: "orders" }).click();
    await see("This pipeline has not run yet");

    const stranger = await browser.newPage();
    await stranger.goto(page.link.split("#")[0]);
    await stranger.getByText("This page needs its token").waitFor();
    assert.ok(!(await stranger.content()).includes("orders"));
  };
});

visit(
  "a stopped pipeline shows its record as text, and is skipped, paused and resumed",
  (folder) => {
    const settings = { name: "a", source: "follow = true", sink: "max_record_bytes = 8" };
    folder.write("in/a.txt", `1\n${MARKUP}\n3\n`);
    folder.write("<b onclick=alert(3)>#%.toml", pipeline({ ...settings, skips: false }));
    folder.start("serve", ".");
    return async ({ page, click, see }) => {
      await page.getByRole("link", { name: "<b onclick=alert(3)>#%" }).click();
      await see("at in/a.txt line 2");
      assert.equal(await page.locator(".alarm pre").textContent(), MARKUP);
      await see("Fails here");
      await click("Skip this record");
      await see("3 records read");
      await see("#1 in/a.txt line 2");
      assert.equal(folder.read("out/a"), "1\n3\n");
      assert.equal(await page.locator("main img, main script, main b[onclick]").count(), 0);

      await click("Pause");
      await page.locator(".pill.paused").waitFor();
      await click("Resume");
      await page.locator(".pill.running").waitFor();
    };
  },
);

visit("a CSV row is found, mended, tried and replayed with the keyboard alone", (folder) => {
  folder.write("in/a.csv", "id,name,city\n1,Ann,Oslo\n2,Bo\n3,Cy\n4,Di,Rome\n");
  folder.write("a.toml", pipeline({ name: "a", steps: jq("{id, city}") }));
  folder.run("run", "a.toml");
  return async ({ page, see }) => {
    async function press(name) {
      const focused = page
        .locator(":focus")
        .and(page.locator("a, button"))
        .filter({ hasText: name });
      for (let tabs = 0; (await focused.count()) === 0; tabs++) {
        assert.ok(tabs < 30, `Tab never reaches ${name}`);
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press("Enter");
    }
    await see("file-source → file-sink");
    await press(/^a$/);
    await see("#2 in/a.csv");
    await page.keyboard.press("/");
    await page.keyboard.type("Bo");
    await page.getByText("#2 in/a.csv").waitFor({ state: "detached" });
    await press("#1 in/a.csv");
    assert.equal(await page.getByLabel("Value").inputValue(), "2,Bo");
    await page.keyboard.press("End");
    await page.keyboard.type(',"Bern, BE"');
    await press("Try");
    await see('{"id":"2","city":"Bern, BE"}');
    await press("Replay");
    await see("Delivered 1 letter");
    assert.ok(folder.read("out/a").endsWith('{"id":"2","city":"Bern, BE"}\n'));
  };
});

visit(
  "groups are paged, tried with jq, replayed from their source records, and purged",
  (folder) => {
    const good = Array.from({ length: 30 }, (_, id) => `{"id":${id}}\n`).join("");
    const write = (program) => {
      const settings = { source: 'encoding = "binary"', sink: "max_record_bytes = 12" };
      folder.write("a.toml", pipeline({ name: "a", steps: jq(program), ...settings }));
    };
    folder.write("in/a.txt", Buffer.concat([Buffer.from(good), Buffer.from([0xff, 1, 0x3c, 10])]));
    write("{identifier: .id}");
    folder.run("run", "a.toml");
    write(".id");
    return async ({ page, click, see }) => {
      await page.getByRole("link", { name: "a", exact: true }).click();
      await see("(binary, 3 B) ff 01 3c");
      await click("record-too-large");
      await see("Replay 30 letters");
      await click("Show older");
      await see("#1 in/a.txt line 1");

      await click("Try a jq program");
      await page.getByRole("textbox", { name: "jq program" }).fill("lenght");
      await click("Run");
      await see("there is no function");
      await page.getByRole("textbox", { name: "jq program" }).fill('"<i>\\(.identifier)"');
      await click("Run");
      await see('"<i>29"');
      await page.keyboard.press("Escape");

      await click("Replay from the source records");
      await see("Delivered 30 letters");
      assert.equal(folder.read("out/a").split("\n").length, 31);
      await click("Purge 1 letter");
      await page.getByRole("dialog").getByRole("button", { name: "Purge" }).click();
      await see("No dead letters");
      await see("30 replayed, 1 purged");
    };
  },
);

visit(
  "a narrow window needs no sideways scrolling, in either theme",
  (folder) => {
    folder.write("in/a.txt", `${"long".repeat(200)}\n`);
    folder.write(
      `${"name".repeat(20)}.toml`,
      pipeline({ name: "a", sink: "max_record_bytes = 8" }),
    );
    folder.run("run", `${"name".repeat(20)}.toml`);
    return async ({ page, click, see }) => {
      const root = page.locator("html");
      const overflow = () => root.evaluate((it) => it.scrollWidth - it.clientWidth);
      const shot = () => page.locator("header").first().screenshot();
      await see("file-source → file-sink");
      assert.equal(await overflow(), 0);
      await page.getByRole("link", { name: "namename" }).click();
      await see("#1 in/a.txt");
      assert.equal(await overflow(), 0);
      const dark = await shot();
      await click("Light or dark");
      assert.equal(await root.getAttribute("data-theme"), "light");
      assert.notDeepEqual(await shot(), dark);
    };
  },
  { viewport: { width: 375, height: 700 }, colorScheme: "dark" },
);
