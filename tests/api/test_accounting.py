"""Every instance is in the log and the metrics, however it ends."""

from support.server import PREDICT, ForkedServer

TOO_LONG = " ".join(["a"] * 1459)  # with its start and end, 1,461 tokens
OUTCOMES = ("ok", "truncated", "input_too_long", "invalid_request", "unanswered")


def test_each_instance_has_one_outcome(bart):
    with ForkedServer(model=bart) as server:

        def send(request_id, *instances, **parameters):
            body = {"instances": instances, "parameters": parameters | {"max_new_tokens": 4}}
            server.http.post(PREDICT, json=body, headers={"x-request-id": request_id})
            return server.logged(f"id={request_id} (.*)")[1]

        def outcomes():
            return [server.metric("instances_total", outcome=outcome) for outcome in OUTCOMES]

        line = send("partial", "hello", TOO_LONG, "", on_error="partial")
        assert "failed=2 failed_codes=input_too_long,invalid_request" in line
        assert "field=text refused_tokens=1461 limit=1024" in line
        assert outcomes() == [1, 0, 1, 1, 0]

        assert "truncated=1" in send("truncate", "hello", TOO_LONG, overflow="truncate")
        assert outcomes() == [2, 1, 1, 1, 0]

        assert "code=input_too_long" in send("refused", "hello", "there", TOO_LONG)
        assert outcomes() == [2, 1, 2, 1, 2]
        assert server.metric("refused_tokens_sum") == 2 * 1461

        assert "refused_instances=300 limit=256" in send("many", *["hello"] * 300)
