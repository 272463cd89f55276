// A client built from the proto file alone. Usage: node client.js PROTO TARGET TOKEN IMAGE...
const fs = require("fs");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [proto, target, token, ...paths] = process.argv.slice(2);
const { ClassifierService } = grpc.loadPackageDefinition(loader.loadSync(proto)).sartor.v1;
const client = new ClassifierService(target, grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);
const files = paths.map((path) => fs.readFileSync(path));

client.classify({ files }, metadata, (error, response) => {
  if (error) throw error;
  console.log(`unary ${response.labels}`);
  const stream = client.classifyStream(metadata);
  stream.on("data", (answer) => console.log(`stream ${answer.id} ${answer.labels}`));
  files.forEach((file, at) => stream.write({ id: String(at), files: [file] }));
  stream.end();
});
