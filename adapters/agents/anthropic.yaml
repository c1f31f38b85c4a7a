# Copy into mesh.yaml, then give a node `agent: sonnet`. Prompt caching is marked for you.
agents:
  sonnet:
    model: anthropic/claude-sonnet-5-5
    api_key_env: ANTHROPIC_API_KEY
