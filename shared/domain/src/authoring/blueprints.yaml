merge-risks:
  title: Risks in recent merges
  category: code
  about: Each weekday, reads what was merged since the last one and names what could hurt users.
  triggers: [{source: cron, cron: 20 8 * * 1-5}]
  workflow:
    guardrails: {profile: release_risk}
    prompt: |
      Read every commit that reached the default branch since the previous working day, with the code that calls what it changed. Change nothing.
      Look for changed defaults, migrations that cannot be undone, removed fields, and new failure paths with no test.
      Give one finding for each risk, with its commit, who would notice, and the quickest way to check. If there were no commits or no risks, set the outcome to no_action.
input-audit:
  title: Audit of untrusted input
  category: security
  about: Weekly, follows outside input through the code to where it is trusted.
  triggers: [{source: cron, cron: 0 10 * * 2}]
  workflow:
    guardrails: {profile: security}
    prompt: |
      List where this project takes input from outside: routes, files, messages, arguments and environment. Pick the five that changed most recently.
      Follow each by reading the code to the queries, commands, paths and pages that use it, and check who is allowed to reach it. Send no traffic to any deployed system, and change nothing.
      Report only what you can trace from input to harm, with file, line and a fix. Name the five that you covered.
docs-drift:
  title: Docs that fell behind
  category: docs
  about: Weekly, corrects docs that the week's changes made untrue.
  triggers: [{source: cron, cron: 0 14 * * 4}]
  workflow:
    prompt: |
      From the last seven days of commits, list the commands, options, defaults and interfaces that changed. Search the README and the docs for each.
      Correct what is now untrue, in the style of the page, and run any example that you touch. Do not reword what is still right, and change no code.
      Commit and propose a pull request. If nothing is stale, set the outcome to no_action.
daily-test:
  title: A missing test
  category: code
  about: Each weekday, adds one test for behaviour that has none.
  triggers: [{source: cron, cron: 30 12 * * 1-5}]
  workflow:
    guardrails: {verify: true}
    prompt: |
      Find one behaviour that users rely on and no test checks. Prefer error paths in code that changes often.
      Write one test in the repository's own style. Show that it can fail by breaking the behaviour for a moment, then restore the code.
      Commit only the test and propose a pull request. If the test uncovers a bug, leave the code alone and report the bug as a finding.
early-review:
  title: Early review
  category: code
  about: Reviews a pull request when it opens or leaves draft.
  triggers: [{source: github, events: [pr_opened, pr_ready_for_review]}]
  workflow:
    guardrails: {profile: quick}
    prompt: |
      Review this pull request against its base branch before a person spends time on it. Change nothing.
      Check that it does what its description says, that its tests would fail without it, and that it handles empty, large and failing inputs. Skip whatever a formatter or linter would say.
      Give at most five findings, the most serious first, each with file and line. If it is sound, say so in one sentence.
dead-code:
  title: Dead code
  category: code
  about: Weekly, removes private code that nothing calls.
  triggers: [{source: cron, cron: 0 15 * * 5}]
  workflow:
    guardrails: {verify: true}
    prompt: |
      Find private functions, files and feature flags that nothing uses. For each, also search for its name in strings, configuration and build scripts, since it may be reached by name.
      Remove only what you have shown to be unused, up to about 300 lines, and leave public interfaces alone. Run the tests, commit, and propose a pull request that gives the evidence for each removal.
      If you find none, set the outcome to no_action.
advisories:
  title: Security advisories
  category: security
  about: Weekly, checks locked dependencies for known vulnerabilities.
  triggers: [{source: cron, cron: 0 9 * * 1}]
  workflow:
    prompt: |
      Run the audit tool of each package manager in this repository on its lock file. If one cannot run, say so; do not answer from memory.
      For each advisory, find out whether this project calls the affected code, and which is the lowest version that is fixed. Change nothing.
      Give one finding for each, with its severity. If there are none, set the outcome to no_action.
leaked-secrets:
  title: Secrets in new work
  category: security
  about: Looks through each local commit and edit for keys and passwords.
  triggers: [{source: runner, events: [commit, file_changed]}]
  action: {agent: same}
  workflow:
    session: {checkout: in_place, permission_mode: read_only}
    prompt: |
      Read the last commit and the uncommitted changes for private keys, tokens, passwords and connection strings. Tell real ones from placeholders and test data. Change nothing, and never try one out.
      Give the file, line and kind of each, never its value, and say whether it has been pushed and so has to be replaced. If there are none, set the outcome to no_action.
failed-checks:
  title: Failed checks
  category: upkeep
  about: Diagnoses and fixes failed checks on people's pull requests. Beckon's own need no rule.
  triggers: [{source: github, events: [checks_failed]}]
  workflow:
    prompt: |
      The checks on this commit failed. Find the commands that CI runs in its configuration, and run them until you see the failure.
      Determine whether the change, a flaky test or the infrastructure is the cause. If it is the change, make the smallest fix, run the command again, commit, and propose a pull request. Never skip or weaken a test.
      Report the failing command, the cause and what you did.
flaky-tests:
  title: Flaky tests
  category: upkeep
  about: Each weekday, repeats the tests to find those with changing results.
  triggers: [{source: cron, cron: 0 6 * * 1-5}]
  workflow:
    session: {stop_after: 1h}
    prompt: |
      Run the tests five times, in a different order each time if the framework can. Run each test whose result varies twenty more times alone. Change nothing.
      For each, report how often it failed and what it depends on, such as time, order, a port or a shared file, with a fix. If all five runs agree, set the outcome to no_action.
todo-digest:
  title: Notes left in the code
  category: upkeep
  about: Weekly, ranks the TODO and FIXME comments that matter.
  triggers: [{source: cron, cron: 0 11 * * 3}]
  workflow:
    prompt: |
      Collect the TODO, FIXME and HACK comments outside vendored code, with their age from git blame. Change nothing.
      Report up to ten that need attention: their date or condition has come, they guard data or security, or the code around them changes often. List separately those that are already done and can be deleted.
weekly-recap:
  title: The week in brief
  category: docs
  about: On Friday, sums up the week's commits for the team.
  triggers: [{source: cron, cron: 0 16 * * 5}]
  workflow:
    prompt: |
      Sum up the last seven days on the default branch in under 200 words, for a colleague who was away. Change nothing.
      Group by what users gain, what was fixed and what changed for developers, with pull request numbers. Read the diff when a commit's message is vague. If there were no commits, set the outcome to no_action.
upgrades:
  title: Upgrades worth making
  category: upkeep
  about: Weekly, estimates the work of moving to newer dependencies.
  triggers: [{source: cron, cron: 30 9 * * 4}]
  workflow:
    prompt: |
      Ask each package manager which direct dependencies are out of date. For the five furthest behind, read the release notes and search this code for what they break. Change nothing.
      For each, report both versions, what is gained, the files that would have to change, and whether it takes minutes, hours or days. If all are current, set the outcome to no_action.
clean-build:
  title: Clean build
  category: upkeep
  about: Every four hours, runs the tests in a new worktree. It uses no model.
  triggers: [{source: cron, every: 4h}]
  workflow:
    steps: [{test: true}]
prepare-worktree:
  title: Prepare a new worktree
  category: upkeep
  about: Installs dependencies and builds in each worktree that you create.
  triggers: [{source: runner, events: [worktree_created]}]
  action: {agent: same}
  workflow:
    session: {checkout: in_place}
    prompt: |
      A git worktree was just created, in the directory that the event names. In that directory, follow the repository's set-up instructions: install the locked dependencies and build once.
      Change no tracked file, copy no secrets, and start nothing that keeps running. Report what is ready and what a person still has to do.
stale-branches:
  title: Stale branches
  category: upkeep
  about: Weekly, lists branches and worktrees that could go. It deletes nothing.
  triggers: [{source: cron, cron: 0 17 * * 5}]
  workflow:
    session: {checkout: in_place}
    prompt: |
      List the branches and worktrees that are merged into the default branch, counting squashed merges, and those with no commit for thirty days. Delete and change nothing.
      For each, give its last author and date, whether it holds work that exists nowhere else, and the command that would remove it. If there are none, set the outcome to no_action.
fix-new-bugs:
  title: Fix new bugs
  category: tracker
  about: Pools each new bug for the Bug Fix playbook, held until you approve it.
  triggers: [{source: jira, events: [issue_created], issue_type: Bug}]
  action: {kind: playbook, playbook: bug-fix, approval: hold}
start-on-label:
  title: Start on a label
  category: tracker
  about: Adding the label `beckon` starts the playbook that the ticket's type is routed to.
  triggers: [{source: jira, label_added: beckon}]
  action: {kind: playbook}
take-requests:
  title: Take requests
  category: tracker
  about: A comment that mentions Beckon asks for work in plain words.
  triggers: [{source: jira, events: [comment_added], mention: true}]
  action: {kind: decide}
triage:
  title: Triage new tickets
  category: tracker
  about: Points each new ticket to its duplicates, its code and what it leaves unsaid.
  triggers: [{source: jira, events: [issue_created]}]
  workflow:
    prompt: |
      Triage this ticket. Run `beckon tickets search` with its key words to find duplicates, and find the code that it concerns. Change nothing.
      Report in a few lines: likely duplicates, the files involved, how serious it looks and why, and the questions that its author has to answer before work can start.
qa-on-label:
  title: Test on request
  category: tracker
  about: Adding the label `needs-qa` has the ticket's change tested.
  triggers: [{source: jira, label_added: needs-qa}]
  workflow:
    prompt: |
      Test the change made for this ticket. Find it by the ticket's key in branches and commit messages, and ask if you cannot.
      Try each acceptance criterion by running the code, then empty, wrong and very large inputs. Change nothing.
      Report what you ran, and give the steps to repeat each failure. If any criterion fails, the verdict is failed.
