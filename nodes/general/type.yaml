description: Any project
folders: [docs]
