import { Boundary } from "agent-boundary";

console.log(await new Boundary().guard(() => "paid", { name: "pay" })());
