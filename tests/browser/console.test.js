// End-to-end tests of the console in Chromium, as an admin and as a viewer. They share a server and run in order.
// With SCREENSHOTS set to a directory, a screenshot of each audited page is saved there.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

const ADMIN_TOKEN = "an-admin-token-for-tests";
const WEBHOOK_SECRET = "a-webhook-secret";
/** Put in tickets and job results. It must always be displayed as text. */
const INJECTED_HTML = '<img src=x id=injected onerror="a()"><script>a()</script>';
const MAX_POLL_ATTEMPTS = 5000;

const dataDirectory = mkdtempSync(join(tmpdir(), "beckon-browser-"));
/** Script errors, Content Security Policy violations and accessibility violations. @type {string[]} */
const pageErrors = [];
/** The `href` of each link to this server on an audited page. @type {Set<string>} */
const internalLinks = new Set();
let baseUrl = "";
let server, browser, adminPage;

/** @param {string} method @param {string} path @param {unknown} [body] @param {string} [token] */
async function callApi(method, path, body, token = ADMIN_TOKEN) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`${baseUrl}/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${await response.clone().text()}`);
  return response.status === 204 ? null : response.json();
}

/** @param {string} path @param {number} expectedCount */
async function waitForItems(path, expectedCount) {
  for (let attempt = 0; (await callApi("GET", path)).items.length < expectedCount; attempt++) {
    assert.ok(attempt < MAX_POLL_ATTEMPTS, `${path} has fewer than ${expectedCount} items`);
  }
}

/** @param {string} key @param {string} issueType @param {string} summary */
async function sendIssueCreated(key, issueType, summary) {
  const fields = [`key=${key}`, `issue_type=${issueType}`, `summary=${summary}`].flatMap((field) => ["--set", field]);
  const env = { BECKON_URL: baseUrl, BECKON_TOKEN: ADMIN_TOKEN, WEBHOOK_SECRET };
  execFileSync(process.env.BECKON, ["send", "jira", "--secret-env", "WEBHOOK_SECRET", ...fields], { env });
  await waitForItems(`deliveries?ticket=${key}`, 1);
}

/** @param {string} token @param {import("playwright-core").BrowserContextOptions} [options] */
async function signIn(token, options = {}) {
  const context = await browser.newContext({ baseURL: baseUrl, viewport: { width: 1280, height: 800 }, ...options });
  const page = await context.newPage();
  page.setDefaultTimeout(15000);
  page.on("dialog", (dialog) => dialog.accept());
  page.on("pageerror", (error) => pageErrors.push(error.message));
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) pageErrors.push(message.text());
  });
  await page.goto("/");
  await auditPage(page, "sign-in");
  await page.getByLabel("token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  return page;
}

/**
 * Checks escaping, width and accessibility, and records the page's links.
 * @param {import("playwright-core").Page} page
 * @param {string} name
 */
async function auditPage(page, name) {
  if (process.env.SCREENSHOTS) {
    const path = join(process.env.SCREENSHOTS, `${name.replace(/[^a-z0-9]+/g, "-")}.png`);
    await page.screenshot({ path, fullPage: true, caret: "initial" });
  }
  assert.equal(await page.locator("#injected").count(), 0, name);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
  const hrefs = await page.locator("a[href^='/']").evaluateAll((links) => links.map((a) => a.getAttribute("href")));
  for (const href of hrefs) internalLinks.add(href);
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => axe.run());
  const seriousViolations = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  pageErrors.push(...seriousViolations.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html}`));
}

/** @param {string} name */
const clickButton = (name) => adminPage.getByRole("button", { name, exact: true }).first().click();
/** @param {string} label @param {string} text */
const fillField = (label, text) => adminPage.getByLabel(label, { exact: true }).fill(text);
/** @param {string} text */
const waitForText = (text) => adminPage.getByText(text).first().waitFor();

before(async () => {
  const serveArguments = ["serve", "--data", dataDirectory, "--listen", "127.0.0.1:0"];
  server = spawn(process.env.BECKON, serveArguments, { env: { BECKON_ADMIN_TOKEN: ADMIN_TOKEN } });
  while (!baseUrl) baseUrl = String(await once(server.stderr, "data")).match(/http:\/\/[\d.:]+/)?.[0] ?? "";
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-quic"] });
  adminPage = await signIn(ADMIN_TOKEN);
});

after(async () => {
  await browser?.close();
  server.kill();
  await once(server, "exit");
  rmSync(dataDirectory, { recursive: true });
});

test("the setup guide leads to a rule, and validation errors appear beside their fields", async () => {
  await auditPage(adminPage, "empty");
  await adminPage.goto("/edit/rules");
  await waitForText("Jira is not connected");
  await adminPage.goto("/");
  await adminPage.getByRole("link", { name: "Connect a source" }).click();
  await fillField("Name", "jira");
  await fillField("URL", "https://acme.example");
  await fillField("Webhook secret", WEBHOOK_SECRET);
  await clickButton("Save");
  await waitForText("/hooks/jira/jira");

  await adminPage.goto("/edit/rules");
  await fillField("Name", "bugs");
  await fillField("Project", "ENG");
  await fillField("Issue type", "Bug");
  await adminPage.getByLabel("Issue created").check();
  await adminPage.getByLabel("Kind").selectOption("playbook");
  await fillField("Playbook", "bug-fx");
  await adminPage.getByLabel("Approval").selectOption("hold");
  await clickButton("Save");
  await adminPage.locator(".field:has([aria-invalid]) .field-error").getByText("did you mean bug-fix?").waitFor();
  await fillField("Playbook", "bug-fix");
  await clickButton("Simulate");
  await waitForText("a task for playbook bug-fix, held for approval.");
  await auditPage(adminPage, "editor");
  await clickButton("Save");
  await waitForText("Jira: issue created, if issue type is Bug and project is ENG");
});

test("a matching event creates a task to approve, and a filter mismatch is explained", async () => {
  await sendIssueCreated("ENG-1", "Bug", `Checkout fails ${INJECTED_HTML}`);
  await sendIssueCreated("ENG-2", "Story", "Offer gift wrapping");
  await adminPage.goto("/tasks");
  await waitForText(INJECTED_HTML);
  await clickButton("Approve");
  await waitForItems("runs", 1);
  await adminPage.goto("/deliveries");
  await adminPage.keyboard.press("/");
  await adminPage.keyboard.type("ENG-2\n");
  await adminPage.getByText(/issue_type .*Bug.*Story/).waitFor();
});

test("a blueprint is backtested and saved, and a rule change is rolled back", async () => {
  await adminPage.goto("/blueprints");
  await adminPage.getByRole("link", { name: "The week in brief" }).click();
  await waitForText("Next runs");
  await clickButton("Backtest");
  await waitForText("Would fire");
  await auditPage(adminPage, "blueprint");
  await clickButton("Save");
  await adminPage.getByRole("switch").click();
  await adminPage.locator("[role=switch][aria-checked=false]").waitFor();
  await adminPage.goto("/edit/rules?name=bugs");
  await fillField("Project", "ENG, OPS");
  await clickButton("Save");
  await adminPage.getByRole("link", { name: "Revisions" }).click();
  await clickButton("Roll back to this version");
  await waitForText("Version 3");
  assert.equal((await callApi("GET", "rules/bugs")).triggers[0].project, "ENG");
});

test("saving an unmodified form changes nothing", async () => {
  const commentTrigger = {
    source: "github",
    events: ["comment_added"],
    label: ["a, b", "c"],
    mention: "@reviewer",
    title: "^fix: ",
    when: "size(ticket.labels) > 0",
  };
  await callApi("PUT", "rules/many-fields", {
    triggers: [commentTrigger, { source: "cron", at: "09:00", days: ["mon"] }],
    action: { kind: "workflow", workflow: "fix-bug", hint: "\nTwo\nlines." },
    budget: { daily: 2.5 },
    guardrails: { verify: true, paths: ["src"] },
    reporting: { done: "nowhere" },
  });
  const mcpServers = {
    docs: { url: "https://docs.example/mcp", headers: { Authorization: "Bearer ${env:DOCS_TOKEN}" } },
    files: { command: "files-server", args: ["--depth", "1.10"] },
  };
  await callApi("PUT", "agents/builder", {
    roles: ["engineer"],
    notes: ["One, two."],
    session: { allowed_tools: [], mcp_servers: mcpServers },
  });
  await callApi("PUT", "workflows/no-servers", { prompt: "Estimate it.", session: { mcp_servers: {} } });
  await callApi("PUT", "workspaces/shop", {
    projects: [{ connection: "jira", key: "OPS" }],
    repositories: [
      { name: "acme/web", base_branch: "1.10", labels: ["web", "a, b"], components: ["Checkout"] },
      { name: "acme/shop", setup: "npm ci\nnpm run build\n" },
    ],
    pull_requests: { fix_checks: false, max_attempts: 0, min_author: "member", bots: ["reviewer[bot]"] },
    statuses: { in_review: "Code Review" },
    requests: { who: "anyone", workflows: ["fix-bug"] },
  });
  const expectedExport = await callApi("GET", "export");
  const editorPaths = [
    "rules?name=many-fields",
    "rules?name=bugs",
    "agents?name=builder",
    "workspaces?name=shop",
    "workflows?name=fix-bug",
    "workflows?name=no-servers",
    "playbooks?name=bug-fix",
    "connections?name=jira",
    "settings",
  ];
  for (const path of editorPaths) {
    await adminPage.goto(`/edit/${path}`);
    const pendingResponse = adminPage.waitForResponse((response) => response.request().method() === "POST");
    const [response] = await Promise.all([pendingResponse, clickButton("Save")]);
    if (response.status() !== 303) {
      assert.fail(`${path}: ${(await response.text()).match(/class="(field-error|alert)".*?</g)}`);
    }
    await adminPage.waitForLoadState();
  }
  assert.deepEqual(await callApi("GET", "export"), expectedExport);
});

test("a form saves only its modified fields", async () => {
  await adminPage.goto("/edit/settings");
  await callApi("PATCH", "settings", { daily_cap: 7 });
  await fillField("Wait hours", "48");
  await clickButton("Save");
  await waitForText("Saved.");
  const { daily_cap, wait_hours } = await callApi("GET", "settings");
  assert.deepEqual([daily_cap, wait_hours], [7, 48]);

  await adminPage.goto("/rules/many-fields?tab=budget");
  await fillField("Daily, US dollars", "");
  await fillField("Per run, US dollars", "3");
  await clickButton("Save the budget");
  await waitForText("per_run: 3");
  assert.deepEqual((await callApi("GET", "rules/many-fields")).budget, { per_run: 3 });

  await adminPage.goto("/edit/rules?name=weekly-recap");
  await adminPage.getByLabel("Preset").selectOption("daily");
  await adminPage.locator("input[name$='.cron:text'][value='']").waitFor();
});

test("a review shows the job's diff, and escapes all of the agent's output", async () => {
  const { token } = await callApi("POST", "agents/builder/token", {});
  const { epoch, job } = (await callApi("POST", "agent/lease", { wait_seconds: 10 }, token)).lease;
  const jobPath = `agent/jobs/${job.id}`;
  await callApi("POST", `${jobPath}/start`, { epoch }, token);
  await callApi("POST", `${jobPath}/transcript`, { epoch, part: 0, text: `$ cargo test\n${INJECTED_HTML}\n` }, token);
  const upload = await fetch(`${baseUrl}/v1/${jobPath}/commits/diff?epoch=${epoch}`, {
    method: "PUT",
    headers: { authorization: `Bearer ${token}` },
    body: `-let retry_count = 1;\n+let retry_count = 3;\n ${INJECTED_HTML}\n`,
  });
  assert.equal(upload.status, 204);
  const commits = { base: "a".repeat(40), head: "b".repeat(40), job: job.id, epoch, parts: 1, changed: ["tax.rs"] };
  const result = {
    verdict: "succeeded",
    summary: `Gift cards have no tax class. ${INJECTED_HTML}`,
    findings: [`high: ${INJECTED_HTML}`],
    cost: 0.42,
    confidence: 0.4,
    outputs: [{ kind: "comment", body: INJECTED_HTML }],
  };
  await callApi("POST", `${jobPath}/complete`, { epoch, result, observed: { commits } }, token);

  await adminPage.goto("/reviews");
  await adminPage.getByRole("link", { name: "Review", exact: true }).click();
  await adminPage.getByText(/confidence.* 0\.4 .*0\.65/).waitFor();
  assert.deepEqual(await adminPage.locator("pre del").allTextContents(), ["-let retry_count = 1;"]);
  assert.deepEqual(await adminPage.locator("pre ins").allTextContents(), ["+let retry_count = 3;"]);
  // The ticket's summary, the result's summary, the finding, the output, the diff and the transcript.
  assert.equal(await adminPage.getByText(INJECTED_HTML).locator("visible=true").count(), 6);
});

test("every page is accessible, and a viewer on a phone in dark mode has no enabled actions", async () => {
  await adminPage.goto("/");
  await clickButton("Pause everything");
  await waitForText("The account is paused");
  await sendIssueCreated("ENG-3", "Bug", "The receipt is wrong");
  const paths = `
    / /rules /blueprints /tasks /runs /jobs /reviews /deliveries /held /dead-letters /connections /workspaces /people
    /workflows /playbooks /agents /spend /audit /tasks/1 /runs/1 /jobs/1 /why?about=ENG-1 /rules/bugs /pull-requests
    /rules/bugs?tab=revisions /rules/bugs?tab=budget /edit/settings /edit/connections /edit/workspaces?name=shop
    /edit/people /edit/workflows?name=fix-bug /edit/playbooks?name=bug-fix /edit/agents?name=builder
  `;
  const { token } = await callApi("POST", "tokens", { name: "viewer", scope: "viewer" });
  const viewerPage = await signIn(token, { viewport: { width: 390, height: 800 }, colorScheme: "dark" });
  for (const path of paths.trim().split(/\s+/)) {
    for (const [scope, page] of Object.entries({ admin: adminPage, viewer: viewerPage })) {
      assert.equal((await page.goto(path)).status(), 200, path);
      await auditPage(page, `${scope}${path}`);
    }
    assert.equal(await viewerPage.locator("form[action='/do'] button:enabled, button[value=save]").count(), 0, path);
  }
  await adminPage.goto("/tokens");
  await auditPage(adminPage, "admin/tokens");
  assert.deepEqual(pageErrors, []);
});

test("every link on the audited pages leads to a page that exists", async () => {
  assert.ok(internalLinks.has("/jobs/1") && internalLinks.has("/playbooks/bug-fix"));
  const brokenLinks = [];
  for (const href of internalLinks) {
    const response = await adminPage.request.get(href);
    if (response.status() !== 200) brokenLinks.push(`${response.status()} ${href}`);
  }
  assert.deepEqual(brokenLinks, []);
});

test("an admin resumes the account, replays a held event and approves a review", async () => {
  await clickButton("Resume");
  await adminPage.getByText("The account is paused").waitFor({ state: "detached" });
  await adminPage.goto("/held");
  await clickButton("Replay");
  await waitForItems("tasks", 2);
  await adminPage.goto("/jobs/1");
  await clickButton("Approve");
  await waitForItems("jobs?state=succeeded", 1);
});
