// Starts the Cosmos DB imitation at `argv[2]`, with two things that it lacks: throttling, and under /regions/ an
// account with several write regions.
const server = require(process.argv[2]).createHttpServer({ keepAlive: true });
const [imitate] = server.listeners("request");
let count = 0;

server.removeAllListeners("request").on("request", (request, response) => {
  if (request.url.startsWith("/regions/")) {
    return response.end(JSON.stringify({ enableMultipleWriteLocations: true }));
  }
  if (request.url.includes("/docs") && ++count % 10 === 0) {
    return request.resume().on("end", () => response.writeHead(429, { "x-ms-retry-after-ms": "5" }).end());
  }
  // Without this header it answers 500, not 404, to a read of a missing item.
  request.headers["x-ms-documentdb-query-enablecrosspartition"] = "true";
  imitate(request, response);
});
server.listen(process.env.PORT, "127.0.0.1");
