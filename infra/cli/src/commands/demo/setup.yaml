workspaces:
  shop:
    projects: [{connection: jira, key: ENG}]
    repositories: [{connection: github, name: acme/shop}]
agents:
  builder: {roles: [engineer]}
rules:
  bugs:
    triggers: [{source: jira, events: [issue_created], project: ENG, issue_type: Bug}]
    action: {kind: playbook, playbook: bug-fix}
