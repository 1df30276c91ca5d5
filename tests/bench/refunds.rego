# The refund desk for OPA. It stores nothing: its caller says what is spent, and must record it.
package refunds

token := io.jwt.decode_verify(input.token, {
	"secret": "a key for the benchmark, which guards nothing",
	"time": input.state.now,
})

cents := round(to_number(trim_space(input.args.amount)) * 100)

spelled := json.marshal({
	"amount": cents,
	"currency": upper(input.args.currency),
	"order_id": trim_space(input.args.order_id),
})

decision := {"code": "OK"} if {
	[true, _, claims] = token
	input.tool == claims.tool
	object.keys(input.args) == {"amount", "currency", "order_id"}
	crypto.sha256(spelled) == claims.args_hash
	cents > 0
	cents <= 5000
	not input.state.is_spent
	input.state.spent_cents + cents <= 10000
} else := {"code": "DENIED"}
