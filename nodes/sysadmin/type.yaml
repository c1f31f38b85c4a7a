description: Servers and deployments
role: system administrator
folders: [scripts]
actions: [List the servers in docs/inventory.md, Fill in ssh/config.template]
