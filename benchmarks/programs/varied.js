// A little of everything that a JavaScript engine does, so that samples fall all over it.
var words = [], counts = {};
for (var i = 0; i < 200; i++) words.push((i * 2654435761 % 1e9).toString(36) + "-" + (i / 7).toFixed(3));
words.sort().forEach(function (word) {
  var key = word.replace(/^([a-z]+)\d*/i, "$1$1").toUpperCase().slice(0, 3);
  counts[key] = (counts[key] || 0) + parseFloat(word.split("-")[1]) + Math.sqrt(word.length);
});
for (var round = 0; round < 5; round++) {
  counts = JSON.parse(JSON.stringify(counts, null, 1));
  CBOR.decode(CBOR.encode(counts));
  Duktape.dec("base64", Duktape.enc("base64", decodeURIComponent(encodeURIComponent(words.join("é ")))));
  Object.keys(counts).slice(0, 20).map(function (key, n) {
    var compiled = new Function("x", "switch (x % 3) { case 0: return x + " + n + "; default: throw new RangeError('no') }");
    try { return compiled.bind(null, n)(); } catch (error) { return error.stack + new Date(n * 1e10).toISOString(); }
  });
  new Float64Array(100).set(new Uint8Array(words.length / 2));
}
