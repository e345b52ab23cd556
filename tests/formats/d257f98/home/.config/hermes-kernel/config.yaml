# An edit holds from the next call. `hermes-kernel doctor` shows what can be called.
code_execution:
  expose_mcp_tools: true
  max_tool_calls: 1000  # For each cell.
  max_write_calls: 50   # Of those, calls that may write.
  approval_inbox: true  # Questions also wait in `hermes-kernel ui` and `hermes-kernel approvals`.
  history:
    arguments: full     # So that you can see what was sent.
  grants:
    # To let some writes run unasked. Try a rule with `hermes-kernel why TOOL JSON`.
    # allow:
    #   - {tool: files/write_file, when: {path: {under: /srv/reports}}, max_calls: 20}
    otherwise: ask      # A call that may write, and that no rule covers, waits for your yes.

# These files hold your clients' servers, and may hold secrets.
mcp_config:
  - servers/cursor.json
