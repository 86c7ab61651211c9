// JSON, regular expressions, sorting and hashing, as a web service does them.
const {createHash} = require("crypto");

const order = (n) => ({id: n, customer: `user${(n * 7919) % 1000}@example.org`, items: [n % 7, n % 11, n % 13]});
const total = (each) => each.items.reduce((sum, price) => sum + price, 0);

for (let round = 0; round < 40; round++) {
  const text = JSON.stringify(Array.from({length: 10000}, (_, n) => order(n + round)));
  const chosen = JSON.parse(text).filter((each) => /^user\d*[05]@/.test(each.customer));
  chosen.sort((a, b) => total(a) - total(b) || a.customer.localeCompare(b.customer));
  createHash("md5").update(text).digest();
}
