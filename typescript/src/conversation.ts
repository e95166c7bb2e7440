/** What a model is shown besides the results of guarded calls, and which of it the person wrote. */

/** The engine keeps no more than this of one text. */
export const MAX_TEXT_LENGTH = 256 << 10;

/** A text is recognised by its start. A very short one would turn up in a prompt by chance. */
const [MIN_QUOTE_LENGTH, MAX_QUOTE_LENGTH] = [8, 200];
const MAX_DISOWNED_TEXTS = 4096;

/** The latest texts that a model wrote or that were called untrusted: their top-level run, and their start. */
const disowned: { family: string; start: string }[] = [];

/** A part of a conversation that labels the run, unless it arose there. */
export interface Part {
  /** Any JSON data that tells this part from all others. */
  identity: unknown;
  tool?: string;
  content: unknown;
}

/** What a framework's guard has found in its messages. */
export class Conversation {
  /** The texts of the new prompt. */
  readonly words: string[] = [];
  /** The texts that the model has just written. */
  readonly answers: string[] = [];
  /** The identities of the parts that arise in this run. */
  readonly own: unknown[] = [];
  readonly shown: Part[] = [];

  /** Adds a call that the model makes in this run, so that its result is no surprise later. */
  addCall(tool: string | undefined, id: string | undefined): this {
    this.own.push([tool, id]);
    return this;
  }

  addResult(tool: string | undefined, id: string | undefined, content: unknown): void {
    this.shown.push({ identity: [tool, id], tool, content });
  }

  /** Adds an attachment, or what a tool of the model's provider has found. */
  addOutsideText(text: string): void {
    this.shown.push({ identity: text, content: text });
  }
}

/** Notes a text that is not the person's, in case the program passes it on in a prompt. */
export function disown(family: string, text: string): void {
  // A slice would keep the whole text in memory, so the start is copied.
  const start = [...text.trim().slice(0, MAX_QUOTE_LENGTH)].join("");
  if (start.length >= MIN_QUOTE_LENGTH) disowned.push({ family, start });
  if (disowned.length > MAX_DISOWNED_TEXTS) disowned.shift();
}

export function quotesDisownedText(family: string, prompt: string): boolean {
  return disowned.some((text) => text.family === family && prompt.includes(text.start));
}

/**
 * Returns the messages that hold the new prompt: all of them if the model has had no turn yet, and otherwise only
 * the last. Tools and middleware can add messages in the user's name, so an earlier one may not be the person's.
 */
export function newMessages<Message>(messages: readonly Message[], isInput: (message: Message) => boolean): Message[] {
  return messages.every(isInput) ? [...messages] : messages.slice(-1);
}
