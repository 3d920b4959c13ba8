# yaml-language-server: $schema=beckon.schema.json
# `beckon validate` checks this file, `beckon plan` shows what it would change, and `beckon apply` saves it.

connections:
  jira:
    kind: jira
    url: https://acme.atlassian.net
    # Secrets stay in the environment of whoever runs `apply`.
    webhook_secret: ${env:JIRA_WEBHOOK_SECRET}
  # To get pull requests, uncomment this connection and the workspace. `beckon doctor` reports a problem until then.
  # github: {kind: github, url: "https://api.github.com", token: "${env:GITHUB_TOKEN}", account: personal, poll: true}

# workspaces:
#   shop:
#     projects: [{connection: jira, key: ENG}]
#     repositories: [{connection: github, name: acme/shop}]

agents:
  builder:
    roles: [engineer]
    session: {allowed_tools: [Bash]}

rules:
  bugs:
    title: Fix new bugs
    # It only logs what it would do. Remove this line once `beckon rules logs bugs` shows what you expect.
    shadow: true
    triggers: [{source: jira, events: [issue_created], project: ENG, issue_type: Bug}]
    action: {kind: playbook, playbook: bug-fix, approval: hold}
