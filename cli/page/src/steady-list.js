/**
 * A list whose rows never move by themselves, so that a click hits the row that it was aimed at.
 * A new item goes to the end, and one that has ended stays. Only `tidy` changes that.
 * @template Item
 */
export class SteadyList {
  /** @type {Map<string, Item>} Every item that is listed, in the order of the rows. */
  items = new Map();
  /** @type {Set<string>} The keys of those that the server still has, in the server's order. */
  current = new Set();
  /** Rises with each change. */
  version = 0;
  #keyOf;
  #arrange;

  /**
   * @param {(item: Item) => string} keyOf
   * @param {(items: Item[]) => Item[]} arrange Orders the items that arrive together.
   */
  constructor(keyOf, arrange = (items) => items) {
    this.#keyOf = keyOf;
    this.#arrange = arrange;
  }

  /**
   * @param {Item[]} changed
   * @param {string[]} current
   */
  update(changed, current = changed.map(this.#keyOf)) {
    for (const item of this.#arrange(changed)) this.items.set(this.#keyOf(item), item);
    this.current = new Set(current);
    this.version += 1;
  }

  /** Drops the items that have ended, and puts the rest in order. */
  tidy() {
    const kept = [...this.current].flatMap((key) => this.items.get(key) ?? []);
    this.items = new Map();
    this.update(kept, [...this.current]);
  }
}
