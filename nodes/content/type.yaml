description: Writing and publishing
role: writer and editor
folders: [drafts, published, assets]
actions: [Describe the audience and the voice in docs/style.md, Plan the first pieces in calendar.md]
