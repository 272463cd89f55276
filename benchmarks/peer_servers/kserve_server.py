import kserve
from shared_model import predict


class Model(kserve.Model):
    def __init__(self):
        super().__init__("model")
        self.ready = True

    async def predict(self, payload, headers=None, response_headers=None):
        answer = predict(payload.inputs[0].as_numpy())
        output = kserve.InferOutput("probabilities", list(answer.shape), "FP32")
        output.set_data_from_numpy(answer, binary_data=True)
        return kserve.InferResponse(payload.id or "", self.name, [output], use_binary_outputs=True)


kserve.ModelServer().start([Model()])
