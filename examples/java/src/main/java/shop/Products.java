package shop;

/** What each defence offers. */
interface Products {

	/** Returns the product as JSON, or null if there is no such product. */
	String get(long id) throws InterruptedException;

}
