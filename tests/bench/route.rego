# What nginx can ask before it passes a request on. An undefined answer is a 404, which refuses it.
package route

allow if {
	input.path == "/v1/refunds"
	input.authorization == "Bearer agent"
}
