# Copy into mesh.yaml, then give a node `agent: routed`.
# LiteLLM lists few of OpenRouter's models. For any other, add `price: {input: USD, output: USD}`, per million
# tokens: without a price no dollars can be reserved before a call.
agents:
  routed:
    model: openrouter/openai/gpt-6.2-sol
    api_key_env: OPENROUTER_API_KEY
