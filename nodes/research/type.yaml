description: Questions, sources and findings
role: researcher
folders: [sources, notes, reports]
actions: ["State the question, and the decision that it serves, in BRIEF.md"]
