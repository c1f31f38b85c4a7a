description: A site or web application
role: web developer
folders: [src, public, tests]
actions: [Record the stack and its commands in docs/stack.md]
