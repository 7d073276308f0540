description: Looks at your task (env or data.path), and plans the whole run
auto: true
