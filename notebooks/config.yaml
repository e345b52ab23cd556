# For the notebooks beside it: hermes-kernel lab --config notebooks/config.yaml notebooks
mcp_servers:
  shop:
    command: python
    args: [-P, -m, hermes_host.frontends.demo.shop]
  git:
    command: mcp-server-git
    args: [--repository, .]
    cwd: ..  # Name another repository here to study its history.
  wiki:
    command: python
    args: [-P, wiki_server.py]
    cwd: .
  stranger:
    command: python
    args: [-P, wiki_server.py]
    cwd: .
    trust: untrusted

code_execution:
  expose_mcp_tools: true
  workspace: output  # The one folder that cells can write. It keeps this file out of their reach.
  grants:
    ask: [shop/refund_order]
  max_tool_calls: 20
  notebook:
    max_tool_calls: 60
