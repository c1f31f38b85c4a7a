# yaml-language-server: $schema=schemas/registry.json
# Who and where: one entry for each project. `mesh-bus add PATH` writes one for you.
# This file reloads when saved. Keys that the bus does not know are ignored.
#
#   projects:
#     - name: my-site                # what memos call it
#       path: ~/Projects/my-site     # ~ and paths relative to this file work
#       organization: acme           # memos stay within it; none given: one of its own
#       description: The public site
#       tags: [web]                  # `To: tag:web` reaches every node with the tag
#       aliases: [site]
#       dependencies: [my-servers]
projects:
