"""Work for real programs, as the distribution ships them. Each runs until it is killed."""

from harness import PYTHON, has_chain

PYTHON_LOAD = """
import json, re, zlib

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def handle_request(orders):
    text = json.dumps(orders)
    zlib.compress(text.encode())
    re.findall(r"item-(\\d+)", text)
    return sorted(json.loads(text), key=lambda order: order["price"])

orders = [{"name": f"item-{i}", "price": i * 7919 % 1000, "tags": ["a", "b"]} for i in range(3000)]
while True:
    handle_request(orders)
    fibonacci(22)
"""

SQL_LOAD = """
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, price REAL);
CREATE INDEX by_customer ON orders(customer);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
    INSERT INTO orders SELECT i, printf('customer-%d', i * 7919 % 5000), i * 31 % 997 FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
    SELECT max((SELECT sum(price) FROM (SELECT price FROM orders
        WHERE customer = printf('customer-%d', i % 5000) ORDER BY price LIMIT 5))) FROM n;
"""

CXX_SOURCE = """
#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

std::string summary(std::vector<std::string> words) {
    std::sort(words.begin(), words.end());
    std::map<std::string, int> counts;
    for (const auto &word : words)
        counts[word]++;
    std::ostringstream out;
    for (const auto &[word, count] : counts)
        out << word << ' ' << count << '\\n';
    return out.str();
}
"""

# python3, sqlite3 and a g++ loop together.
MIXED = ["sh", "-c", f"""
{PYTHON} -c "$0" &
/usr/bin/sqlite3 :memory: "$1" &
while printf %s "$2" | /usr/bin/g++ -std=c++17 -O2 -pipe -x c++ -c -o /dev/null -; do :; done
""", PYTHON_LOAD, SQL_LOAD, CXX_SOURCE]


def start_python(cgroup):
    return cgroup.start(PYTHON, "-c", PYTHON_LOAD)


def is_true_python_stack(stack):
    """Whether it is the whole stack of a `python3 -c` that is running its program."""
    return (stack.mark is None and stack.frames[:2] == ["_start", "__libc_start_main"]
            and has_chain(stack, "Py_BytesMain", "Py_RunMain")
            and "PyEval_EvalCode" in stack.frames)
